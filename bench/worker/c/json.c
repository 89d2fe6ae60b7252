#include "json.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEEPEST 64

static _Noreturn void malformed(void) { fail("the message is not the JSON that the worker expects"); }

static bool skip(char **cursor, const char *word) {
  *cursor += strspn(*cursor, " \t\r\n");
  bool is_there = strncmp(*cursor, word, strlen(word)) == 0;
  if (is_there) *cursor += strlen(word);
  return is_there;
}

static uint32_t parse_four_digits(char **cursor) {
  char digits[5] = {0};
  if (strspn(*cursor, "0123456789abcdefABCDEF") < 4) malformed();
  memcpy(digits, *cursor, 4);
  *cursor += 4;
  return strtol(digits, NULL, 16);
}

// Parse what follows \u, write it as UTF-8, and return where that ends.
static char *parse_code_point(char **cursor, char *out) {
  uint32_t point = parse_four_digits(cursor);
  if (!point) fail("a text holds a NUL character, at which ORT's C API would end it");
  if (point >= 0xD800 && point < 0xDC00 && strncmp(*cursor, "\\u", 2) == 0) {
    *cursor += 2;
    point = 0x10000 + ((point & 0x3FF) << 10) + (parse_four_digits(cursor) & 0x3FF);
  }
  // Python writes a byte of a file's name that is not UTF-8 as a lone surrogate.
  if (point < 0x80 || (point >= 0xDC80 && point <= 0xDCFF)) {
    *out++ = point & 0xFF;
    return out;
  }
  int following = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  *out++ = ((0xFF80 >> following) & 0xFF) | (point >> (6 * following));
  while (following--) *out++ = 0x80 | ((point >> (6 * following)) & 0x3F);
  return out;
}

// Parse in place, from behind the opening quote. No escape is shorter than what it stands for.
static const char *parse_text(char **cursor) {
  static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  char *text = *cursor, *out = text;
  for (char next; (next = *(*cursor)++) != '"';) {
    if (!next) malformed();
    if (next != '\\') {
      *out++ = next;
    } else if ((next = *(*cursor)++) == 'u') {
      out = parse_code_point(cursor, out);
    } else {
      if (!next || !strchr(escapes, next)) malformed();
      *out++ = meanings[strchr(escapes, next) - escapes];
    }
  }
  *out = 0;
  return text;
}

static Json parse_value(Pool *pool, char **cursor, int depth);

static Json parse_items(Pool *pool, char **cursor, int depth, bool is_object) {
  Text items = {0};
  while (!skip(cursor, is_object ? "}" : "]")) {
    if (items.size && !skip(cursor, ",")) malformed();
    const char *key = is_object && skip(cursor, "\"") ? parse_text(cursor) : NULL;
    if (is_object && !(key && skip(cursor, ":"))) malformed();
    Json item = parse_value(pool, cursor, depth + 1);
    item.key = key;
    text_add(&items, &item, sizeof item);
  }
  Json *owned = pool_own(pool, items.bytes, free);
  return (Json){.kind = is_object ? JSON_OBJECT : JSON_ARRAY, .count = items.size / sizeof(Json), .items = owned};
}

static Json parse_value(Pool *pool, char **cursor, int depth) {
  if (depth > DEEPEST) malformed();
  if (skip(cursor, "null")) return (Json){.kind = JSON_NULL};
  if (skip(cursor, "false")) return (Json){.kind = JSON_NUMBER};
  if (skip(cursor, "true")) return (Json){.kind = JSON_NUMBER, .number = 1, .integer = 1};
  if (skip(cursor, "\"")) return (Json){.kind = JSON_TEXT, .text = parse_text(cursor)};
  if (skip(cursor, "[")) return parse_items(pool, cursor, depth, false);
  if (skip(cursor, "{")) return parse_items(pool, cursor, depth, true);
  char *start = *cursor;
  Json value = {.kind = JSON_NUMBER, .integer = strtoll(start, NULL, 10), .number = strtod(start, cursor)};
  if (*cursor == start) malformed();
  return value;
}

const Json *json_parse(Pool *pool, char *line) {
  Json *root = NEW(pool, Json, 1);
  *root = parse_value(pool, &line, 0);
  return root;
}

bool json_holds(const Json *parent, const Json *item) { return item && item < parent->items + parent->count; }

const Json *json_at(const Json *object, const char *key) {
  static const Json null = {.kind = JSON_NULL};
  EACH(item, object) {
    if (item->key && is(item->key, key)) return item;
  }
  return &null;
}

const Json *json_item(const Json *array, int64_t position) {
  if (position < 0 || (uint64_t)position >= array->count) malformed();
  return &array->items[position];
}

const char *json_text(const Json *value) {
  if (value->kind != JSON_TEXT) malformed();
  return value->text;
}

const char *json_as_text(Pool *pool, const Json *value) {
  if (value->kind != JSON_NUMBER) return json_text(value);
  Text text = {0};
  text_print(&text, "%.15g", value->number);
  return pool_own(pool, text.bytes, free);
}

static void separate(Text *json) {
  if (json->size && !strchr("[{:", json->bytes[json->size - 1])) text_add(json, ",", 1);
}

void json_write(Text *json, const char *format, ...) {
  char written[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(written, sizeof written, format, arguments);
  va_end(arguments);
  separate(json);
  text_add(json, written, strlen(written));
}

void json_write_text(Text *json, const char *text) {
  json_write(json, "\"");
  for (; *text; text++) {
    if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\') {
      text_print(json, "\\u%04x", *text);
    } else {
      text_add(json, text, 1);
    }
  }
  json_close(json, '"');
}

void json_write_key(Text *json, const char *key) {
  json_write_text(json, key);
  json_close(json, ':');
}

void json_write_integers(Text *json, const int64_t *values, size_t count) {
  json_write(json, "[");
  for (size_t i = 0; i < count; i++) json_write(json, "%lld", (long long)values[i]);
  json_close(json, ']');
}

void json_close(Text *json, char bracket) { text_add(json, &bracket, 1); }
