/* Reads the JSON of a request. */
#pragma once
#include "support.h"

typedef enum { JSON_NULL, JSON_BOOLEAN, JSON_NUMBER, JSON_STRING, JSON_LIST, JSON_OBJECT, JSON_BYTES } JsonKind;

/* A reference to one of the frame's arrays becomes JSON_BYTES. */
typedef struct Json {
  JsonKind kind;
  const char *key;
  double number;
  Bytes bytes; /* also a string's text, which a zero byte follows */
  size_t count;
  struct Json *first, *next;
} Json;

/* NULL if the text is malformed. It must end with a zero byte; its strings are decoded in place. */
Json *parse_json(char *text, size_t size, Bytes data);
void free_json(Json *value);

#define EACH(item, list) for (const Json *item = (list)->first; item; item = item->next)

/* The member, or NULL if it is missing or null. */
const Json *optional(const Json *object, const char *key);

/* For a value of another kind, these record a failure and give an empty one. So check once, after reading all. */
const Json *as_list(const Json *value);
const char *as_string(const Json *value);
Bytes as_bytes(const Json *value);
size_t as_size(const Json *value);
double as_number(const Json *value);
bool as_boolean(const Json *value);

static inline const Json *list_at(const Json *object, const char *key) { return as_list(optional(object, key)); }
static inline const char *string_at(const Json *object, const char *key) { return as_string(optional(object, key)); }
static inline Bytes bytes_at(const Json *object, const char *key) { return as_bytes(optional(object, key)); }
static inline size_t size_at(const Json *object, const char *key) { return as_size(optional(object, key)); }
static inline int int_at(const Json *object, const char *key) { return (int)size_at(object, key); }
static inline bool boolean_at(const Json *object, const char *key) { return as_boolean(optional(object, key)); }
