// One worker in a browser: a page that takes bench's messages over a WebSocket.

import { createWebSession } from "./session.js";
import { decode, encode } from "./wire.js";
import { Worker } from "./worker.js";

const OUT_OF_MEMORY =
  /bad_alloc|out of memory|failed to allocate|allocation failed|SafeIntOnOverflow|Integer overflow/i;

// ORT prints its profile with console.log, which it takes as it is imported.
/** @type {string[]} */
let printed = [];
console.log = (line) => printed.push(String(line));

// A hidden page is slowed down or stopped, so bench takes its heat again.
let wasHidden = document.hidden;
document.addEventListener("visibilitychange", () => {
  wasHidden ||= document.hidden;
});

async function describeAdapter() {
  const adapter = await /** @type {any} */ (navigator).gpu?.requestAdapter().catch(() => null);
  if (!adapter) return null;
  const { vendor, architecture, description, isFallbackAdapter } = adapter.info ?? {};
  const name = description || `${vendor} ${architecture}`;
  const isSoftware = isFallbackAdapter || /swiftshader|llvmpipe|lavapipe|warp/i.test(name);
  return { name, is_software: Boolean(isSoftware) };
}

const worker = new Worker({
  async importOrt(specs) {
    const usesGpu = specs.some((spec) => spec.providers[0].name === "WebGpuExecutionProvider");
    if (new Set(specs.map((spec) => spec.options.intra_op_num_threads ?? 0)).size > 1) {
      throw new Error("all sessions of a page share one pool, so they need the same `intra_threads`");
    }
    return import(
      new URL(`packages/${query.get("ort")}/ort.${usesGpu ? "webgpu" : "wasm"}.min.mjs`, location.href).href
    );
  },

  async createSession(ort, spec) {
    const [model, weightFiles] = spec.model.split("#");
    const names = weightFiles ? weightFiles.split(",").map(decodeURIComponent) : [];
    const session = await createWebSession(ort, spec, new URL(model, location.href), names);
    // ORT only logs that it has fallen back to one thread.
    const threads = spec.options.intra_op_num_threads;
    if (threads && ort.env.wasm.numThreads !== threads) {
      throw new Error(
        `it got ${ort.env.wasm.numThreads} of ${threads} threads, since the page is not cross-origin isolated`,
      );
    }
    return session;
  },

  async endProfiling(sessions) {
    const profiles = Object.entries(sessions).map(([name, session]) => {
      printed = [];
      session.endProfiling();
      return [name, printed.join("\n")];
    });
    return { profiles: Object.fromEntries(profiles) };
  },

  async devices() {
    const adapter = await describeAdapter();
    return adapter ? [adapter.is_software ? `software adapter (${adapter.name})` : adapter.name] : [];
  },

  cpuSeconds: () => null,
  peakBytes: () => null,

  explain(message) {
    if (OUT_OF_MEMORY.test(message)) return `it does not fit in WebAssembly's memory of 4 GB: ${message}`;
    // ORT goes on after some allocations that fail.
    if (/out of bounds$/.test(message))
      return `it most likely does not fit in WebAssembly's memory of 4 GB: ${message}`;
    return /requires f16/.test(message) ? `the GPU's adapter lacks shader-f16: ${message}` : message;
  },
});

/** @param {import("./wire.js").Json} message */
async function answer(message) {
  if (message.op !== "describe_browser") return worker.answer(message);
  return {
    user_agent: navigator.userAgent,
    cpus: navigator.hardwareConcurrency,
    is_isolated: Boolean(globalThis.crossOriginIsolated),
    adapter: await describeAdapter(),
  };
}

const query = new URLSearchParams(location.search);
const socket = new WebSocket(new URL(`socket/${query.get("worker")}`, location.href).href.replace(/^http/, "ws"));
const openedMs = performance.now();
socket.binaryType = "arraybuffer";
socket.onopen = () => socket.send(encode({ ...worker.greeting(0), opened_ms: openedMs }));
socket.onmessage = async ({ data }) => {
  const message = decode(new Uint8Array(data)).message ?? {};
  if (message.op === "revisit") {
    location.replace(message.page);
    return;
  }
  while (document.hidden)
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  const reply = await answer(message);
  // A change of visibility is an event, which has had to wait for the calls.
  await new Promise((resolve) => setTimeout(resolve));
  socket.send(encode({ ...reply, was_hidden: wasHidden || document.hidden }));
};
