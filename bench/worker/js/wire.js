// How a message travels: one line of JSON, and then the raw bytes of its tensors. docs/protocol.md has the format.

/** @typedef {Record<string, any>} Json */
/** @typedef {{type: string, data: any, dims: readonly number[]}} TensorLike */

export const VERSION = 1;

/** @type {Record<string, any>} */
export const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  uint64: BigUint64Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

/** @param {readonly number[]} dims */
export function sizeOf(dims) {
  return dims.reduce((size, dim) => size * dim, 1);
}

/** @param {Uint8Array[]} parts */
export function joined(parts) {
  const whole = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

/** @param {Json & {tensors?: TensorLike[]}} message */
export function encode(message) {
  const tensors = message.tensors ?? [];
  const headers = tensors.map(({ type, dims, data }) => ({
    dtype: type,
    shape: dims,
    values: type === "string" ? data : undefined,
  }));
  const line = JSON.stringify(message.tensors ? { ...message, tensors: headers } : message);
  const contents = tensors
    .filter(({ type }) => type !== "string")
    .map(({ data }) => new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
  return joined([new TextEncoder().encode(`${line}\n`), ...contents]);
}

/**
 * Read the message at the start of these bytes. Where they end too soon it is null, and `length` is the least it needs.
 * @param {Uint8Array} bytes
 * @returns {{message: Json | null, length: number}}
 */
export function decode(bytes) {
  const start = bytes.indexOf(10) + 1;
  if (!start) return { message: null, length: bytes.length + 1 };
  const message = JSON.parse(new TextDecoder().decode(bytes.subarray(0, start)));
  /** @type {Json[]} */
  const headers = message.tensors ?? [];
  const sizes = headers.map(({ dtype, shape }) => sizeOf(shape) * (ARRAYS[dtype]?.BYTES_PER_ELEMENT ?? 0));
  const length = sizes.reduce((sum, size) => sum + size, start);
  if (bytes.length < length) return { message: null, length };
  let end = start;
  message.tensors = headers.map(({ dtype, shape, values }, index) => {
    end += sizes[index];
    return { type: dtype, dims: shape, data: values ?? new ARRAYS[dtype](bytes.slice(end - sizes[index], end).buffer) };
  });
  return { message, length };
}
