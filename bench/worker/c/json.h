// Read the JSON that bench writes, and write the worker's own.
#pragma once

#include "base.h"

typedef struct Json {
  enum { JSON_NULL, JSON_NUMBER, JSON_TEXT, JSON_ARRAY, JSON_OBJECT } kind;
  // A boolean is the number 0 or 1.
  double number;
  int64_t integer;
  const char *text;
  // Its name in the object that holds it.
  const char *key;
  size_t count;
  struct Json *items;
} Json;

// The texts of the result lie in `line`, which this changes.
const Json *json_parse(Pool *pool, char *line);
// A key that the object lacks gives null, which has no items and is the number 0.
const Json *json_at(const Json *object, const char *key);
const Json *json_item(const Json *array, int64_t position);
const char *json_text(const Json *value);
// A text as it is, and a number or a boolean in digits.
const char *json_as_text(Pool *pool, const Json *value);
#define TEXT_AT(object, key) json_text(json_at(object, key))
#define INTEGER_AT(object, key) (json_at(object, key)->integer)
#define NUMBER_AT(object, key) (json_at(object, key)->number)
#define EACH(item, parent) for (const Json *item = (parent)->items; json_holds(parent, item); item++)
bool json_holds(const Json *parent, const Json *item);

// Each of these writes a comma first, unless it starts an array or an object, or follows a key.
__attribute__((format(printf, 2, 3))) void json_write(Text *json, const char *format, ...);
void json_write_text(Text *json, const char *text);
void json_write_key(Text *json, const char *key);
void json_write_integers(Text *json, const int64_t *values, size_t count);
void json_close(Text *json, char bracket);
