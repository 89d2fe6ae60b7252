"""Tiny language models with one layer of attention, in the forms in which such models are exported."""

import json

import numpy as np
import onnx
import onnxruntime as ort
from tokenizers import Tokenizer, models, pre_tokenizers

VOCABULARY, CONTEXT, HEADS, SIZE = 48, 64, 2, 32
WIDTH = HEADS * SIZE
WORDS = [f"w{number}" for number in range(VOCABULARY)]
TOKENS = "int64[batch_size, sequence_length] input_ids"
CACHE = f"float[batch_size, {HEADS}, LENGTH, {SIZE}]"
LOGITS = f"float[batch_size, sequence_length, {VOCABULARY}] logits"
HEADED = """
    {to}_flat = MatMul({of}, {weight})
    {to}_split = Reshape({to}_flat, by_head)
    {to} = Transpose<perm=[0, 2, 1, 3]>({to}_split)"""
ATTEND = """
    {to}_t = Transpose<perm=[0, 1, 3, 2]>({key})
    {to}_raw = MatMul({query}, {to}_t)
    {to}_scores = Add({to}_raw, {mask})
    {to}_shares = Softmax({to}_scores)
    {to}_heads = MatMul({to}_shares, {value})
    {to}_turned = Transpose<perm=[0, 2, 1, 3]>({to}_heads)
    {to} = Reshape({to}_turned, by_token)"""

GROUPED = f"""
    q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
    lengths = ReduceSum<keepdims=0>(attention_mask, first)
    less = Sub(lengths, one) last = Cast<to=6>(less)
    mask_shape = Shape(attention_mask) whole = Gather(mask_shape, one) total = Cast<to=6>(whole)
    attended, "present.0.key", "present.0.value" =
      com.microsoft.GroupQueryAttention<num_heads={HEADS}, kv_num_heads={HEADS}>(
        q, k, v, "past_key_values.0.key", "past_key_values.0.value", last, total)
    y = Add(x, attended)"""
HEADS_OF = {
    "whole": "z = Identity(y)",
    "last": "z = Slice(y, last_one, the_end, first)",
    "flat": "ending = Slice(y, last_one, the_end, first) z = Squeeze(ending, first)",
    "asked": "from = Mul(num_logits_to_keep, last_one) z = Slice(y, from, the_end, first)",
}


def _weights():
    rng = np.random.default_rng(0)
    found = {name: rng.normal(0, 1.5 / WIDTH**0.5, (WIDTH, WIDTH)) for name in ("wq", "wk", "wv", "we", "wx")}
    found |= {"table": rng.normal(0, 1, (VOCABULARY, WIDTH)), "places": rng.normal(0, 1, (CONTEXT, WIDTH))}
    found |= {"wo": rng.normal(0, 0.2, (WIDTH, VOCABULARY)), "nothing": 0, "never": -1e9}
    whole = {"by_head": [0, 0, HEADS, SIZE], "by_token": [0, 0, WIDTH], "zero": 0, "one": 1, "two": 2, "first": [1]}
    found |= {"taps": rng.normal(0, 1, (WIDTH, 1, 3))}
    whole |= {"third": [2], "last_one": [-1], "last_two": [-2], "the_end": [2**31]}
    return {n: np.array(a, np.float32) for n, a in found.items()} | {n: np.array(a) for n, a in whole.items()}


def _save(path, inputs, outputs, body):
    header = '<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}")
    used = {name: array for name, array in _weights().items() if name in body}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in used.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def _cache(start, kind="", length="past_sequence_length"):
    return [f'{CACHE.replace("LENGTH", length)} "{start}.0.{kind}{part}"' for part in ("key", "value")]


def _layer(has_past, kind="", to=""):
    """With `kind`, it attends to an encoder too. Its outputs' names start with `to`."""
    key, value = (f'"{to}present.0.{kind}{part}"' for part in ("key", "value"))
    body = "".join(HEADED.format(to=name, of="x", weight=f"w{name}") for name in "qkv")
    for made, name in ((key, "k"), (value, "v")):
        past = made.replace(f"{to}present", "past_key_values")
        body += f"\n{made} = " + (f"Concat<axis=2>({past}, {name})" if has_past else f"Identity({name})")
    seen = f'past_shape = Shape("past_key_values.0.{kind}key") seen = Gather(past_shape, two)'
    front = f"""
    embedded = Gather(table, input_ids)
    ids_shape = Shape(input_ids)
    count = Gather(ids_shape, one)
    {seen if has_past else "seen = Identity(zero)"}
    total = Add(seen, count)
    own = Range(seen, total, one)
    all = Range(zero, total, one)
    column = Unsqueeze(own, first)
    later = Greater(all, column)
    mask = Where(later, never, nothing)
    placed = Gather(places, {"own" if kind else "position_ids"})
    x = Add(embedded, placed)"""
    body = front + body + ATTEND.format(to="attended", query="q", key=key, value=value, mask="mask")
    if not kind:
        return f"{body} y = Add(x, attended) {to}logits = MatMul(y, wo)"
    crossed = [f'"{"past_key_values" if has_past else to + "present"}.0.encoder.{part}"' for part in ("key", "value")]
    for name, weight in zip(crossed, ("we", "wx"), strict=True) if not has_past else ():
        body += HEADED.format(to=f"{weight}_", of="encoder_hidden_states", weight=weight)
        body += f"\n{name} = Identity({weight}_)"
    body += ATTEND.format(to="heard", query="q", key=crossed[0], value=crossed[1], mask="nothing")
    return f"{body} y = Sum(x, attended, heard) {to}logits = MatMul(y, wo)"


def decoder(path, has_past=True, tokens=TOKENS):
    inputs = [
        tokens,
        "int64[batch_size, total_length] attention_mask",
        "int64[batch_size, sequence_length] position_ids",
    ]
    outputs = [LOGITS, *_cache("present", length="total_length")]
    return _save(path, inputs + _cache("past_key_values") * has_past, outputs, _layer(has_past))


def one_file(folder):
    return decoder(folder / "model.onnx").parent


def with_past(folder):
    decoder(folder / "decoder_model.onnx", has_past=False)
    return decoder(folder / "decoder_with_past_model.onnx", tokens="int64[batch_size, 1] input_ids").parent


def genai(folder):
    """Past and present share a buffer, and only the configuration file has the size of a head."""
    body = f"x = Gather(table, input_ids) {GROUPED} logits = MatMul(y, wo)"
    past, present = (_cache(name, length=f"{name}_length") for name in ("past_key_values", "present"))
    inputs = [TOKENS, "int64[batch_size, total_length] attention_mask", *(c.replace(f"{SIZE}]", "size]") for c in past)]
    _save(folder / "model.onnx", inputs, [LOGITS, *present], body)
    _share_buffers(folder)
    return folder


def _share_buffers(folder):
    folder.mkdir(exist_ok=True)
    config = {"context_length": CONTEXT, "decoder": {"head_size": SIZE}}
    (folder / "genai_config.json").write_text(
        json.dumps({"model": config, "search": {"past_present_share_buffer": True}})
    )


def encoder_decoder(folder, merged=False):
    hidden = f"float[batch_size, frames, {WIDTH}]"
    body = "x = Gather(table, input_ids) y = MatMul(x, wq) last_hidden_state = Tanh(y)"
    _save(folder / "encoder_model.onnx", [TOKENS], [f"{hidden} last_hidden_state"], body)
    own, crossed = _cache("present", "decoder.", "total"), _cache("present", "encoder.", "frames")
    past = _cache("past_key_values", "decoder.") + _cache("past_key_values", "encoder.", "past_frames")
    inputs, outputs = [TOKENS, f"{hidden} encoder_hidden_states"], [LOGITS, *own, *crossed]
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": 3, "eos_token_id": 47}))
    if not merged:
        _save(folder / "decoder_model.onnx", inputs, outputs, _layer(False, "decoder."))
        _save(folder / "decoder_with_past_model.onnx", [TOKENS, *past], [LOGITS, *own], _layer(True, "decoder."))
        return folder
    names = [output.rpartition(" ")[2] for output in outputs]
    results = ", ".join(f'"b_{name.strip(chr(34))}"' for name in names)
    # Like Optimum's, the branch with a past returns nothing of use for the encoder's cache.
    blank = "".join(f'\n"b_present.0.encoder.{part}" = Identity(k)' for part in ("key", "value"))
    branches = [f"g () => ({results}) {{ {_layer(has, 'decoder.', 'b_')} {blank * has} }}" for has in (True, False)]
    body = f"{', '.join(names)} = If<then_branch = {branches[0]}, else_branch = {branches[1]}>(use_cache_branch)"
    _save(folder / "decoder_model_merged.onnx", [*inputs, *past, "bool[1] use_cache_branch"], outputs, body)
    return folder


def merged_encoder_decoder(folder):
    return encoder_decoder(folder, merged=True)


def stateful(folder, conv="past_conv.0", recurrent="past_ssm.0", attends=False, head="whole", sections=False):
    """A convolution over three tokens and a running sum. With `attends`, GroupQueryAttention follows, in place.

    Its `head` gives logits for the `whole` prompt, the `last` token, the last in a `flat` tensor, or those `asked` for.
    """
    new_conv, new_sum = (
        name.replace("past_key_values", "past").replace("past", "present") for name in (conv, recurrent)
    )
    body = f"""
    embedded = Gather(table, input_ids) turned = Transpose<perm=[0, 2, 1]>(embedded)
    window = Concat<axis=2>("{conv}", turned)
    "{new_conv}" = Slice(window, last_two, the_end, third)
    mixed = Conv<group={WIDTH}>(window, taps)
    running = CumSum(mixed, two) sums = Add(running, "{recurrent}")
    "{new_sum}" = Slice(sums, last_one, the_end, third)
    waves = Sin(sums) back = Transpose<perm=[0, 2, 1]>(waves)"""
    states = [f'float[batch_size, {WIDTH}, {size}] "{name}"' for name, size in ((conv, 2), (recurrent, "open"))]
    made = [f'float[batch_size, {WIDTH}, {size}] "{name}"' for name, size in ((new_conv, 2), (new_sum, 1))]
    inputs = [TOKENS, f"int64[batch_size, {'total' if attends else 'sequence'}_length] attention_mask", *states]
    if sections:
        inputs.append("int64[3, batch_size, sequence_length] position_ids")
        body += " place = Gather(position_ids, two) placed = Gather(places, place) x = Add(back, placed)"
    else:
        body += " x = Identity(back)"
    if attends:
        inputs, made = inputs + _cache("past_key_values"), made + _cache("present", length="total_length")
        body += GROUPED
        _share_buffers(folder)
    else:
        body += " kept = Cast<to=1>(attention_mask) weight = Unsqueeze(kept, third) y = Mul(x, weight)"
    if head == "asked":
        inputs.append("int64 num_logits_to_keep")
    logits = f"float[batch_size, {'' if head == 'flat' else 'kept_length, '}{VOCABULARY}] logits"
    _save(folder / "model.onnx", inputs, [logits, *made], f"{body} {HEADS_OF[head]} logits = MatMul(z, wo)")
    return folder


def tokenizer(folder, words=WORDS):
    made = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, unk_token=words[0]))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.save(str(folder / "tokenizer.json"))


def texts(path, lines=40):
    rng = np.random.default_rng(1)
    path.write_text("".join(" ".join(rng.choice(WORDS, rng.integers(12, 40))) + "\n" for _ in range(lines)))
    return path


def without_a_cache(folder, prompt, count):
    """Greedy decoding that runs the whole sequence again for each token."""
    files = ("decoder_model.onnx", "decoder_model_merged.onnx", "model.onnx")
    session = ort.InferenceSession(next(folder / name for name in files if (folder / name).exists()))
    tokens, feed = prompt, {"use_cache_branch": np.array([False])}
    if (folder / "encoder_model.onnx").exists():
        (feed["encoder_hidden_states"],) = ort.InferenceSession(folder / "encoder_model.onnx").run(
            None, {"input_ids": prompt}
        )
        tokens = np.full((len(prompt), 1), 3)
    for _ in range(count):
        feed |= {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        feed["position_ids"] = np.arange(tokens.shape[1])[None].repeat(len(tokens), 0)
        empty = np.zeros((len(tokens), HEADS, 0, SIZE), np.float32)
        (logits,) = session.run(["logits"], {each.name: feed.get(each.name, empty) for each in session.get_inputs()})
        tokens = np.concatenate([tokens, logits[:, -1:].argmax(-1)], axis=1)
    return tokens[:, -count:]
