// Build the sessions of a Plan. The web export gets a copy of this file, so what is deployed is what was measured.

/** @type {Record<string, string>} */
const LEVELS = {
  ORT_DISABLE_ALL: "disabled",
  ORT_ENABLE_BASIC: "basic",
  ORT_ENABLE_EXTENDED: "extended",
  ORT_ENABLE_ALL: "all",
};

/**
 * Translate one `session` of a Plan. What it leaves out has ORT's native default, which is not always JavaScript's.
 * @param {Record<string, any>} spec
 * @param {string} cpu This runtime's name for the CPU provider.
 * @returns {Record<string, any>}
 */
export function sessionOptions(spec, cpu) {
  const { options, providers } = spec;
  const isWebGpu = providers[0].name === "WebGpuExecutionProvider";
  if (!isWebGpu && providers[0].name !== "CPUExecutionProvider") {
    throw new Error(`${providers[0].name} is not available from JavaScript`);
  }
  return {
    executionProviders: [isWebGpu ? { name: "webgpu", ...providers[0].options } : cpu],
    graphOptimizationLevel: LEVELS[options.graph_optimization_level ?? "ORT_ENABLE_ALL"],
    executionMode: options.execution_mode === "ORT_PARALLEL" ? "parallel" : "sequential",
    enableCpuMemArena: options.enable_cpu_mem_arena ?? true,
    enableMemPattern: options.enable_mem_pattern ?? true,
    enableProfiling: options.enable_profiling ?? false,
    extra: { ...spec.config_entries },
  };
}

/**
 * Create a session in a browser. All sessions of a page share one pool of threads, which the first one sizes.
 * @param {any} ort
 * @param {Record<string, any>} spec
 * @param {URL} model
 * @param {string[]} weightFiles The files beside the model that hold its weights.
 */
export async function createWebSession(ort, spec, model, weightFiles) {
  const threads = spec.options.intra_op_num_threads;
  if (threads) ort.env.wasm.numThreads = threads;
  const beside = (/** @type {string} */ path) => new URL(path.split("/").map(encodeURIComponent).join("/"), model).href;
  const externalData = weightFiles.map((path) => ({ path, data: beside(path) }));
  return ort.InferenceSession.create(model.href, { ...sessionOptions(spec, "wasm"), externalData });
}
