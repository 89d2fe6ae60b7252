// Usage: main.js EXPORT TOKEN... Writes the embeddings, the release of ORT and each thread's CPUs to the working folder.
"use strict";
const fs = require("node:fs");
const path = require("node:path");
const [folder, ...tokens] = process.argv.slice(2);
const ort = require(path.join(folder, "node_modules", "onnxruntime-node"));

const row = values => new ort.Tensor("int64", BigInt64Array.from(values, BigInt), [1, values.length]);

require(folder).createSession().then(async session => {
  const outputs = await session.run({
    input_ids: row(tokens),
    attention_mask: row(tokens.map(() => 1)),
    token_type_ids: row(tokens.map(() => 0)),
  });
  fs.writeFileSync("embeddings.txt", outputs.last_hidden_state.data.join("\n"));
  fs.writeFileSync("release.txt", ort.env.versions.node);
  const threads = fs.readdirSync("/proc/self/task").map(id => fs.readFileSync(`/proc/self/task/${id}/status`));
  fs.writeFileSync("threads.txt", threads.join(""));
});
