// Greedy decoding, as bench/worker/generation.py does it. Here each step's cache is a new tensor that is fed back.

import { ARRAYS, sizeOf } from "./wire.js";

/** @typedef {import("./wire.js").Json} Json */
/** @typedef {import("./wire.js").TensorLike} TensorLike */
/** @typedef {number[][]} Tokens A row for each sequence. */
/** @typedef {Float32Array[][]} Logits For each sequence, those at each position. */
/** @typedef {{token: number, logit: number, loss: number, step: number}} Prediction */

// An input of such a name asks for all logits with 0.
const LOGITS_TO_KEEP = ["num_logits_to_keep", "logits_to_keep"];
// Of a longer prompt, a pruned head is asked only for the last.
const MOST_STEPPED_TOKENS = 256;

/**
 * Yield the next token of every sequence, as often as the settings say.
 * @param {any} ort
 * @param {Json} sessions
 * @param {Json} settings
 * @param {Json} feed
 */
export async function* greedyTokens(ort, sessions, settings, feed) {
  const step = await decoder(ort, sessions, settings, feed);
  let tokens = promptOf(settings, feed);
  for (let count = 0; count < settings.new_tokens; count++) {
    const next = (await step(tokens)).map((positions) => argmax(positions[positions.length - 1]));
    yield next;
    tokens = next.map((token) => [token]);
  }
}

/**
 * What the model predicts along the prompt and its `continuation`. Where that ends too soon, it is given the text again.
 * @param {any} ort
 * @param {Json} sessions
 * @param {Json} settings
 * @param {Json} given
 */
export async function forcedOutputs(ort, sessions, settings, given) {
  const [prompt, forced, feed] = [promptOf(settings, given), rowsOf(given.continuation), { ...given }];
  const text = prompt.map((row, index) => [...row, ...forced[index]]);
  const start = prompt[0].length;
  const count = settings.encoder ? forced[0].length : Math.max(forced[0].length, settings.new_tokens - 1);
  for (const name of LOGITS_TO_KEEP.filter((own) => own in feed && !settings.encoder)) {
    feed[name] = tensorOf(ort, feed[name].type, [0], feed[name].dims);
  }
  const step = await decoder(ort, sessions, settings, feed);
  /** @type {Prediction[][]} */
  let found = text.map(() => []);
  /** @type {Logits} */
  const shown = text.map(() => []);
  for (let number = 0; number <= count; number++) {
    const logits = await step(number ? text.map((row) => [row[(start + number - 1) % row.length]]) : prompt);
    const kept = settings.encoder ? 1 : logits[0].length;
    if (!(number || settings.encoder) && kept < start) {
      found = await alongThePrompt(ort, sessions, settings, feed, start - kept);
    }
    for (const [row, positions] of logits.entries()) {
      const truth = text[row].slice(start + number - kept + 1);
      found[row].push(...positions.slice(-kept).map((own, index) => predicted(own, truth[index], number)));
      if ([0, 1, count >> 1, count].includes(number)) shown[row].push(positions[positions.length - 1].slice());
    }
  }
  const column = (/** @type {"logit" | "loss"} */ key) => ({
    type: "float32",
    dims: [found.length, found[0].length],
    data: Float32Array.from(found.flat(), (own) => own[key]),
  });
  const data = Float32Array.from(shown.flat().flatMap((own) => [...own]));
  return {
    logits: { type: "float32", dims: [shown.length, shown[0].length, shown[0][0].length], data },
    top_token: tokenTensor(found.map((row) => row.map((own) => own.token))),
    top_logit: column("logit"),
    token_loss: column("loss"),
    token_step: { ...tokenTensor([found[0].map((own) => own.step)]), dims: [found[0].length] },
  };
}

/**
 * The predictions at the first `count` positions, for a head that leaves them out. Each takes a call.
 * @param {any} ort
 * @param {Json} sessions
 * @param {Json} settings
 * @param {Json} feed
 * @param {number} count
 */
async function alongThePrompt(ort, sessions, settings, feed, count) {
  const prompt = rowsOf(feed.input_ids);
  const first = Math.max(0, count - Math.max(MOST_STEPPED_TOKENS, settings.new_tokens));
  const step = await decoder(ort, sessions, settings, feed);
  /** @type {Prediction[][]} */
  const found = prompt.map(() => []);
  for (let position = first; position < count; position++) {
    const logits = await step(prompt.map((row) => row.slice(position > first ? position : 0, position + 1)));
    for (const [row, positions] of logits.entries()) {
      found[row].push(predicted(positions[positions.length - 1], prompt[row][position + 1], 0));
    }
  }
  return found;
}

/**
 * Run any encoder, and return a function from the next tokens to their logits, which keeps the cache.
 * @param {any} ort
 * @param {Json} sessions
 * @param {Json} settings
 * @param {Json} feed
 * @returns {Promise<(tokens: Tokens) => Promise<Logits>>}
 */
async function decoder(ort, sessions, settings, feed) {
  const held = { ...feed };
  if (settings.encoder) {
    const encoder = sessions[settings.encoder];
    held.encoder_hidden_states = (await encoder.run(feedFor(ort, encoder, feed, {})))[encoder.outputNames[0]];
    held.encoder_attention_mask = feed.attention_mask;
  }
  const batch = promptOf(settings, feed).length;
  for (const [name, { shape, dtype }] of Object.entries(settings.cache)) {
    const dims = shape.map((/** @type {number | string} */ axis) => ({ batch, tokens: 0 })[axis] ?? axis);
    held[name] = new ort.Tensor(dtype, new ARRAYS[dtype](sizeOf(dims)), dims);
  }
  let seen = 0;
  return async (tokens) => {
    const session = sessions[seen ? settings.step : settings.first];
    const outputs = await session.run(feedFor(ort, session, held, stepInputs(settings, tokens, seen)));
    for (const [name, { output, is_constant }] of Object.entries(settings.cache)) {
      if (!(seen && is_constant)) held[name] = outputs[output];
    }
    seen += tokens[0].length;
    return logitsOf(outputs.logits, batch);
  };
}

/**
 * All that a decoder may take beside its cache, as values and their shape, for tokens that follow `seen` others.
 * @param {Json} settings
 * @param {Tokens} tokens
 * @param {number} seen
 * @returns {Record<string, [number[], number[]]>}
 */
function stepInputs(settings, tokens, seen) {
  const [batch, count] = [tokens.length, tokens[0].length];
  const positions = Array.from({ length: count }, (_, index) => seen + index);
  return {
    input_ids: [tokens.flat(), [batch, count]],
    attention_mask: [[1], [batch, settings.masks_past ? seen + count : count]],
    position_ids: [positions, [...settings.position_axes, batch, count]],
    cache_position: [positions, [count]],
    use_cache_branch: [[Number(seen > 0)], [1]],
  };
}

/**
 * Choose the inputs that a session takes, each in its type.
 * @param {any} ort
 * @param {any} session
 * @param {Json} held
 * @param {Record<string, [number[], number[]]>} made
 */
function feedFor(ort, session, held, made) {
  /** @type {Json} */
  const feed = {};
  for (const { name, type } of session.inputMetadata) {
    const own = held[name];
    if (name in made) feed[name] = tensorOf(ort, type, ...made[name]);
    else if (own) feed[name] = own.type === type ? own : tensorOf(ort, type, Array.from(own.data, Number), own.dims);
  }
  return feed;
}

/**
 * Fill a tensor with these values, again and again.
 * @param {any} ort
 * @param {string} type
 * @param {number[]} values
 * @param {number[]} dims
 */
function tensorOf(ort, type, values, dims) {
  if (type === "float16") throw new Error("the JavaScript worker cannot make an input of float16 from another type");
  const typed = type.endsWith("int64") ? values.map(BigInt) : values;
  return new ort.Tensor(
    type,
    ARRAYS[type].from(
      { length: sizeOf(dims) },
      (/** @type {unknown} */ _, /** @type {number} */ index) => typed[index % typed.length],
    ),
    dims,
  );
}

/**
 * A head that is pruned to the last position may have no axis for it.
 * @param {TensorLike} tensor
 * @param {number} batch
 * @returns {Logits}
 */
function logitsOf({ type, data, dims }, batch) {
  const width = dims[dims.length - 1];
  const positions = data.length / batch / width;
  const floats = type === "float32" ? data : Float32Array.from(data, data instanceof Uint16Array ? fromHalf : Number);
  const at = (/** @type {number} */ index) => floats.subarray(index * width, (index + 1) * width);
  return Array.from({ length: batch }, (_, row) =>
    Array.from({ length: positions }, (_, own) => at(row * positions + own)),
  );
}

/** @param {number} bits */
function fromHalf(bits) {
  const [sign, exponent, fraction] = [bits & 0x8000 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return fraction ? Number.NaN : sign * Number.POSITIVE_INFINITY;
  return sign * 2 ** (Math.max(exponent, 1) - 25) * (exponent ? fraction + 1024 : fraction);
}

/**
 * @param {Float32Array} logits
 * @param {number | undefined} truth The next token, where there is one.
 * @param {number} step
 * @returns {Prediction}
 */
function predicted(logits, truth, step) {
  const token = argmax(logits);
  const logit = logits[token];
  if (truth === undefined) return { token, logit, loss: Number.NaN, step };
  let sum = 0;
  for (const own of logits) sum += Math.exp(own - logit);
  return { token, logit, loss: Math.log(sum) - (logits[truth] - logit), step };
}

/** @param {Float32Array} values */
function argmax(values) {
  let best = 0;
  for (let index = 1; index < values.length; index++) if (values[index] > values[best]) best = index;
  return best;
}

/**
 * @param {Json} settings
 * @param {Json} feed
 */
function promptOf(settings, feed) {
  return rowsOf(settings.encoder ? feed.decoder_input_ids : feed.input_ids);
}

/**
 * @param {TensorLike} tensor
 * @returns {Tokens}
 */
function rowsOf({ data, dims: [rows, count] }) {
  return Array.from({ length: rows }, (_, row) => Array.from(data.subarray(row * count, (row + 1) * count), Number));
}

/** @param {Tokens} rows */
export function tokenTensor(rows) {
  return { type: "int64", dims: [rows.length, rows[0].length], data: BigInt64Array.from(rows.flat().map(BigInt)) };
}
