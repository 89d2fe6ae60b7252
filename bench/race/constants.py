"""The constants that tune the method, each with its reason. docs/measuring.md describes the method."""

# The chance that a race's intervals miss the truth, over all its looks and finalists.
ALPHA = 0.05
# A race may stop early after 1, 2, 4, 8 and 16 times its least number of heats. These are the shares of ALPHA that
# those looks spend. They are small, since a clear answer shows at any level and a close one needs the rest at the end.
LOOK_SHARES = {1: 0.06, 2: 0.06, 4: 0.04, 8: 0.02, 16: 0.02}
# With fewer, the spread between processes is itself too uncertain for an interval to be of use.
LEAST_HEATS = 5
USUAL_HEATS, MOST_HEATS = 12, 200
# Selection and further finalists leave time for this many where no gain is clear: a small one rarely shows in fewer.
HEATS_FOR_SMALL_GAIN = 9
# Disturbed heats that are made up for. If there are more, the load stays, and repeating would only cost time.
MOST_REPEATS = 2
# The quiet heats alone are the evidence if they are this share of all. Fewer say less than all do with a load margin.
QUIET_SHARE = 1 / 3
# A race stops early only once the ends of a ratio's interval are this share of the ratio apart on a log scale,
# and never further than the second.
PRECISE_SHARE, VAGUE = 1 / 3, 1.25
# How far one machine's times and memory move between days with nothing changed. Shared machines do move this much.
DAILY_DRIFT, DAILY_MEMORY_DRIFT = 0.2, 0.01
# The share of a log ratio by which it may differ later: this much on a steady machine, this many times the standard
# deviation of the speed that its race saw on top, and never more than the last. `benchmarks.intervals` checks them.
LEAST_DRIFT_SHARE, DRIFT_SHARE, MOST_DRIFT_SHARE = 0.03, 2.0, 0.4
# A larger gain comes from less work, which no state of the machine changes. So it gets the allowance of this one.
LARGEST_DRIFTING_GAIN = 3.0
# Two hosts are not raced, so beyond their intervals they must differ by this much.
HOST_MARGIN = 1.05

# The most by which other load slows a process, at each of these loads in cores. No slowdown that
# `benchmarks.other_load` finds lies wholly beyond them. A process that leaves half of the CPUs idle is hardly slowed,
# and one that needs them all waits at every barrier for the thread that was displaced.
LOADS = (0.0, 0.1, 0.25, 0.5, 1.0)
SLOWDOWN_WITH_IDLE_CPUS = (1.0, 1.1, 1.1, 1.15, 1.2)
SLOWDOWN_ON_ALL_CPUS = (1.0, 1.35, 1.6, 2.5, 3.5)
# A tail of the first kind grows by up to this much more. One of the second kind can be the load's alone.
TAIL_WITH_IDLE_CPUS = 1.5

# The least share of a heat that goes to timed calls, where the race has the time, and the most rounds in a heat.
TIMED_SHARE, MOST_ROUNDS = 0.63, 40
# The calls of one process that make the start of its Python a small part. After a race's first look each gets them,
# unless its variances say otherwise. One that is slow to start gets no more for that, since a race needs heats too.
ENOUGH_TIMED_S = 0.8
# For estimates of cost: what is left of a start where sessions are made at the same time, and a process's end.
PARALLEL_START, ENDING_S = 0.85, 0.08
# A candidate that is slower than it was screened must still reach the calls that a tail needs.
CALL_MARGIN = 1.25
# The most of a race, and of each candidate's time, that goes to tails which nobody asked for.
OPTIONAL_TAIL_SHARE, OPTIONAL_TAIL_S = 0.3, 4.0

# Screening stops a candidate that lost each of its first rounds to the best by this much.
CLEAR_LOSS = 1.12
# A slow reference costs time and, where it is oversubscribed, is erratic. So one that is this much better replaces it.
# Its own error then enters every later ratio, which is why a small lead is not enough.
BETTER_REFERENCE = 1.5
# The best of many screenings can be this lucky, so a smaller lead is screened again, up to this many heats in all.
LUCK, MOST_SCREENINGS = 1.2, 2
# How much the figures of equal processes are taken to differ until a race shows it: in all, where rounds give no
# error, and beyond the error of their rounds. That guess counts as this many observations.
HEAT_SPREAD, PROCESS_SPREAD, PRIOR_WEIGHT = 0.04, 0.01, 3
# One process can be this much slower than its Plan for all its life, so a trial within it of the best may be raced.
SLOW_PROCESS_FACTOR = 1.5
# With this gain in hand, only likely changes and a short selection are worth the user's wait.
CLEAR_GAIN = 1.5
# Blocks that are further apart in a round share less of the machine's drift.
MOST_CANDIDATES = 16
# Of the time for selection, the most that its first heat may take.
FIRST_HEAT_SHARE = 0.45
# Each option must bring this share of the threshold, or the error of the estimates if that is larger.
OPTION_PENALTY = 0.25
# A candidate leaves the selection once it cannot beat the leader by this share of the threshold, and an option of the
# winner that gains no more is dropped.
INDIFFERENCE = 0.5
# A trial that is within its limits by this share of them is likely to be confirmed.
SAFE_MARGIN = 0.2
# Each finalist widens every interval and takes time from the others.
MOST_FINALISTS = 3
# The fewest heats of a race that gives no verdict: for the cells of a sweep, opportunities or what options are worth.
FEWEST_HEATS = 3
# The least gain that is offered as an opportunity.
LARGE_GAIN = 1.1
# A rival must hold this much more than the best rate so far, and a search for a rate stops this near to it.
RATE_STEP, MOST_PROBES = 1.06, 6
# GPU clocks that move this much between processes move the times with them.
CLOCK_SPREAD = 1.1
