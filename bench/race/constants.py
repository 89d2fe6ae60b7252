"""The constants that tune the method, each with its reason. docs/measuring.md describes the method."""

# The chance that a race's intervals miss the truth, over all its looks and finalists.
ALPHA = 0.05
# A race may stop early after 1, 2, 4, 8 and 16 times its least number of heats. These are the shares of ALPHA that
# those looks spend. They are small, since a clear answer shows at any level and a close one needs the rest at the end.
LOOK_SHARES = {1: 0.06, 2: 0.06, 4: 0.04, 8: 0.02, 16: 0.02}
# With fewer, the spread between processes is itself too uncertain for an interval to be of use.
LEAST_HEATS = 5
USUAL_HEATS, MOST_HEATS = 12, 200
# A race of many finalists in fewer heats than this settles nothing.
ENOUGH_HEATS = 8
# Disturbed heats that are made up for. If there are more, the load stays, and repeating would only cost time.
MOST_REPEATS = 2
# The quiet heats alone are the evidence if they are this share of all. Fewer say less than all do with a load margin.
QUIET_SHARE = 1 / 3
# A race stops early only once the ends of a ratio's interval are this share of the ratio apart on a log scale,
# and never further than the second.
PRECISE_SHARE, VAGUE = 1 / 3, 1.25
# How far one machine's times and memory move between days with nothing changed. Shared machines do move this much.
DAILY_DRIFT, DAILY_MEMORY_DRIFT = 0.2, 0.01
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

# Heats and rounds, from the least that counts as evidence. Processes differ more than rounds do, so heats grow first.
SHORT_SIZES = ((5, 3), (5, 6), (6, 8), (8, 8), (8, 11), (8, 15), (10, 15), (12, 15), (12, 22), (12, 30))
LONG_SIZES = ((5, 1), (5, 2), (6, 2), (8, 2), (8, 3), (10, 3), (10, 4), (12, 4), (12, 6))
# A candidate that is slower than it was screened must still reach the calls that a tail needs.
CALL_MARGIN = 1.25
# The most of a race that goes to tails which nobody asked for.
OPTIONAL_TAIL_SHARE = 0.3

# Screening stops a candidate that lost each of its first rounds to the best by this much.
CLEAR_LOSS = 1.12
# A slow reference costs time and, where it is oversubscribed, is erratic. So one that is this much better replaces it.
# Its own error then enters every later ratio, which is why a small lead is not enough.
BETTER_REFERENCE = 1.5
# The best of many screenings can be this lucky, so a smaller lead is screened again, up to this many heats in all.
LUCK, MOST_SCREENINGS = 1.2, 2
# Two screenings of one Plan differ by about the first on a quiet machine. Beyond the second, a lead is worth a race.
LEAST_NOISE, MOST_NOISE = 0.02, 0.12
# Each finalist widens every interval and takes time from the others.
MOST_FINALISTS = 3

# A rival must hold this much more than the best rate so far, and a search for a rate stops this near to it.
RATE_STEP, MOST_PROBES = 1.06, 6
# GPU clocks that move this much between processes move the times with them.
CLOCK_SPREAD = 1.1
