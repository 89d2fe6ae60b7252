// The script that bench starts in Node. Its argument is the folder of the package onnxruntime-node.

import { readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname } from "node:path";
import { sessionOptions } from "./session.js";
import { decode, encode, joined } from "./wire.js";
import { Worker } from "./worker.js";

const ort = createRequire(import.meta.url)(process.argv[2]);

const worker = new Worker({
  importOrt: async () => ort,

  createSession(_, spec) {
    const { options } = spec;
    const files = {
      profileFilePrefix: options.profile_file_prefix,
      optimizedModelFilePath: options.optimized_model_filepath,
    };
    return ort.InferenceSession.create(spec.model, {
      ...sessionOptions(spec, "cpu"),
      intraOpNumThreads: options.intra_op_num_threads ?? 0,
      interOpNumThreads: options.inter_op_num_threads ?? 0,
      ...Object.fromEntries(Object.entries(files).filter(([, path]) => path)),
    });
  },

  // The binding does not return the name of the file.
  async endProfiling(sessions, specs) {
    const files = Object.entries(sessions).map(([name, session]) => {
      session.endProfiling();
      const prefix = specs[name].options.profile_file_prefix;
      return [name, readdirSync(dirname(prefix)).find((file) => file.startsWith(basename(prefix)))];
    });
    return { files: Object.fromEntries(files) };
  },

  devices: async () => [],

  cpuSeconds() {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6;
  },

  // On Linux the peak in `resourceUsage` starts from that of the process which started this one.
  peakBytes() {
    if (process.platform !== "linux") return 1024 * process.resourceUsage().maxRSS;
    return 1024 * Number(/VmHWM:\s*(\d+)/.exec(readFileSync("/proc/self/status", "latin1"))?.[1]);
  },

  explain: (message) => message,
});

process.stdout.write(encode(worker.greeting(process.pid)));
/** @type {Uint8Array[]} */
let chunks = [];
let [held, needed] = [0, 1];
for await (const chunk of process.stdin) {
  chunks.push(chunk);
  held += chunk.length;
  while (held >= needed) {
    const bytes = joined(chunks);
    const { message, length } = decode(bytes);
    chunks = [message ? bytes.slice(length) : bytes];
    [held, needed] = [chunks[0].length, message ? 1 : length];
    if (message) process.stdout.write(encode(await worker.answer(message)));
  }
}
