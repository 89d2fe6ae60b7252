// Answer the messages of bench, in Node or in a browser. docs/protocol.md describes each.

import { forcedOutputs, greedyTokens, tokenTensor } from "./generation.js";
import { VERSION } from "./wire.js";

/** @typedef {import("./wire.js").Json} Json */
/**
 * What differs between Node and a browser.
 * @typedef {object} Host
 * @property {(specs: Json[]) => Promise<any>} importOrt
 * @property {(ort: any, spec: Json) => Promise<any>} createSession
 * @property {(sessions: Json, specs: Json) => Promise<Json>} endProfiling
 * @property {() => Promise<string[]>} devices
 * @property {() => number | null} cpuSeconds
 * @property {() => number | null} peakBytes
 * @property {(message: string) => string} explain
 */

const nowNs = () => Math.round(performance.now() * 1e6);

/** Each method but the first two answers the message of its name. */
export class Worker {
  /** @type {any} */
  #ort;
  /** @type {Json} */
  #sessions = {};
  /** @type {Json} */
  #specs = {};
  /** @type {Json} */
  #feeds = {};
  /** @type {Json[]} */
  #requests = [];
  /** @type {(() => Promise<unknown>)[]} */
  #calls = [];
  /** @type {number[]} The time of each token after the first, request after request. */
  #tokenNs = [];
  #host;

  /** @param {Host} host */
  constructor(host) {
    this.#host = host;
  }

  /** @param {number} pid */
  greeting(pid) {
    return { bench_worker: VERSION, pid, ...this.#clocks() };
  }

  /** @param {Json} message */
  async answer(message) {
    let reply;
    try {
      const method = /** @type {Json} */ (this)[message.op];
      if (!method) throw new Error(`the JavaScript worker does not know '${message.op}'`);
      reply = await method.call(this, message);
    } catch (error) {
      reply = { error: this.#host.explain(error instanceof Error ? error.message : String(error)) };
    }
    return { ...reply, ...this.#clocks() };
  }

  async describe_provider() {
    return { devices: await this.#host.devices(), unknown_keys: [] };
  }

  /** @param {Json} message */
  async load({ launch, sessions, replica }) {
    const { cpus, memory } = launch.replicas[replica];
    if (cpus.length || memory || launch.global_threads !== null || launch.shared_arena) {
      throw new Error("JavaScript can neither pin threads, nor share a pool or an arena between sessions");
    }
    const began = performance.now();
    /** @type {Json} */
    const shapes = {};
    this.#ort = await this.#host.importOrt(Object.values(sessions).map((own) => own.session));
    for (const [name, { session, call }] of Object.entries(sessions)) {
      if (session.custom_ops.length || call.io_binding || call.shrinks_arena || call.max_batch > 1) {
        throw new Error("JavaScript has no custom operators, I/O binding, arena shrinkage or batcher");
      }
      this.#specs[name] = session;
      this.#sessions[name] = await this.#host.createSession(this.#ort, session);
      shapes[name] = {};
    }
    return { seconds: (performance.now() - began) / 1e3, output_shapes: shapes };
  }

  /** @param {Json} message */
  async first_call({ requests, feeds, tensors, streams, first }) {
    if (streams.length > 1) throw new Error("a JavaScript session takes one call at a time");
    this.#requests = requests;
    this.#feeds = this.#unpacked(requests, feeds, tensors);
    this.#calls = this.#requests.map((request) => this.#bound(request, this.#sessions));
    const began = performance.now();
    await this.#calls[first]();
    return { seconds: (performance.now() - began) / 1e3 };
  }

  /** @param {Json} message */
  async back_to_back({ order, stride, seconds, warm, start_ns }) {
    for (let count = 0; count < warm; count++) await this.#calls[order[0]]();
    while (nowNs() < start_ns) await new Promise((resolve) => setTimeout(resolve));
    this.#tokenNs = [];
    const latencies = [];
    const cpuBefore = this.#host.cpuSeconds();
    const start = performance.now();
    let ended = start;
    do {
      const call = this.#calls[order[latencies.length % order.length]];
      const began = performance.now();
      await call();
      ended = performance.now();
      latencies.push(ended - began);
    } while (ended < start + 1e3 * seconds || latencies.length % stride || ended === start);
    const cpu_s = cpuBefore === null ? null : Number(this.#host.cpuSeconds()) - cpuBefore;
    // A browser's clock moves in steps. A call within one gets the mean, which is the best that is known of it.
    const meanMs = (ended - start) / latencies.length;
    const latency_ns = latencies.map((ms) => Math.round(1e6 * (ms || meanMs)));
    return { cpu_s, callers: [{ latency_ns, token_ns: this.#tokenNs, elapsed_s: (ended - start) / 1e3 }] };
  }

  /** @param {Json} message */
  async outputs({ request, feeds, tensors }) {
    const known = { ...this.#feeds, ...this.#unpacked([request], feeds, tensors) };
    const plain = request.calls.map((/** @type {Json} */ call) => ({ ...call, options: null }));
    const found =
      request.loop === "generation"
        ? await this.#generated(request.settings, known[plain[0].feed])
        : await inOrder(plain, known, this.#sessions)();
    return { names: Object.keys(found), tensors: Object.values(found) };
  }

  async time_sessions() {
    /** @type {Json} */
    const seconds = {};
    /** @type {Json} */
    const timed = {};
    for (const [name, session] of Object.entries(this.#sessions)) {
      seconds[name] = 0;
      const run = async (/** @type {unknown[]} */ ...given) => {
        const began = performance.now();
        const outputs = await session.run(...given);
        seconds[name] += (performance.now() - began) / 1e3;
        return outputs;
      };
      timed[name] = { run };
    }
    for (const request of this.#requests) await this.#bound(request, timed)();
    return { seconds };
  }

  async read_back() {
    return { peak_bytes: this.#host.peakBytes(), masks: [], memory_policy: null, pages_by_node: {}, assignment: [] };
  }

  async end_profiling() {
    return { ...(await this.#host.endProfiling(this.#sessions, this.#specs)), assignment: [] };
  }

  async bandwidth() {
    return { bytes_per_s: 0 };
  }

  #clocks() {
    return { clock_ns: nowNs(), process_cpu_s: this.#host.cpuSeconds() };
  }

  /**
   * @param {Json} request
   * @param {Json} sessions
   * @returns {() => Promise<unknown>}
   */
  #bound(request, sessions) {
    if (request.loop === "calls") return inOrder(request.calls, this.#feeds, sessions);
    if (request.loop !== "generation") throw new Error(`the JavaScript worker has no loop '${request.loop}'`);
    const feed = this.#feeds[request.calls[0].feed];
    return async () => {
      let last = null;
      for await (const _ of greedyTokens(this.#ort, sessions, request.settings, feed)) {
        const now = nowNs();
        if (last !== null) this.#tokenNs.push(now - last);
        last = now;
      }
    };
  }

  /**
   * @param {Json} settings
   * @param {Json} feed
   */
  async #generated(settings, feed) {
    /** @type {Json} */
    const found = settings.with_predictions ? await forcedOutputs(this.#ort, this.#sessions, settings, feed) : {};
    if (settings.with_tokens) {
      /** @type {number[][]} */
      const steps = [];
      for await (const tokens of greedyTokens(this.#ort, this.#sessions, settings, feed)) steps.push(tokens);
      found.generated = tokenTensor(steps[0].map((_, row) => steps.map((tokens) => tokens[row])));
    }
    return found;
  }

  /**
   * The feeds of a message as the sessions take them, by their ids.
   * @param {Json[]} requests
   * @param {Record<string, unknown[]>} feeds
   * @param {import("./wire.js").TensorLike[]} tensors
   */
  #unpacked(requests, feeds, tensors) {
    /** @type {Json} */
    const unpacked = {};
    for (const call of requests.flatMap((request) => request.calls)) {
      const inputs = feeds[call.feed]?.map((place, index) => {
        if (typeof place !== "number")
          throw new Error("JavaScript can give a model only tensors, and no sequence or map");
        const { type, data, dims } = tensors[place];
        return [call.inputs[index], new this.#ort.Tensor(type, data, dims)];
      });
      if (inputs) unpacked[call.feed] = Object.fromEntries(inputs);
    }
    return unpacked;
  }
}

/**
 * Return a function that makes these calls in order, and gives the outputs of the last.
 * @param {Json[]} calls
 * @param {Json} feeds
 * @param {Json} sessions
 * @returns {() => Promise<Json>}
 */
function inOrder(calls, feeds, sessions) {
  const runs = calls.map(({ session, options }) => {
    if (Object.keys(options?.run_options ?? {}).length) throw new Error("JavaScript takes no `run_options`");
    const own = sessions[session];
    return (/** @type {Json} */ feed) => (options?.outputs.length ? own.run(feed, options.outputs) : own.run(feed));
  });
  if (calls.length === 1) return runs[0].bind(null, feeds[calls[0].feed]);
  return async () => {
    /** @type {Json[]} */
    const results = [];
    for (const [index, { feed, earlier, work_ms, wait_ms }] of calls.entries()) {
      // The program's own work before the call holds a CPU.
      for (const until = performance.now() + work_ms; performance.now() < until; );
      if (wait_ms) await new Promise((resolve) => setTimeout(resolve, wait_ms));
      const passed = Object.entries(earlier).map(([input, { call, name }]) => [input, results[call][name]]);
      results.push(await runs[index]({ ...feeds[feed], ...Object.fromEntries(passed) }));
    }
    return results[results.length - 1];
  };
}
