// Time a model as a developer would by hand, in a page or in Node. It shares no code with bench.

// Each result goes to `report`, which says whether to time once more.
export async function timeModel(ort, { model, options, inputs }, report) {
  const arrays = { float32: Float32Array, int32: Int32Array, int64: BigInt64Array };
  const feed = {};
  for (const { name, type, shape, values } of inputs) {
    feed[name] = new ort.Tensor(type, arrays[type].from(type === "int64" ? values.map(BigInt) : values), shape);
  }
  const session = await ort.InferenceSession.create(model, options);
  for (const until = performance.now() + 1500; performance.now() < until; ) await session.run(feed);
  const output = Array.from((await session.run(feed))[session.outputNames[0]].data, Number);
  for (let result = { output }; await report(result); ) {
    const times = [];
    for (const until = performance.now() + 400; performance.now() < until; ) {
      const began = performance.now();
      await session.run(feed);
      times.push(performance.now() - began);
    }
    result = { ms: times.sort((one, other) => one - other)[times.length >> 1] };
  }
}
