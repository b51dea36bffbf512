#include "json.h"

enum { MOST_DEPTH = 32, MOST_VALUES = 1 << 20 };

typedef struct { char *at, *end; size_t values; Bytes data; } Reader;

static bool is_size(const Json *value) {
  /* The limit keeps the conversion defined on every platform. */
  double most = sizeof(size_t) == 8 ? 9007199254740992.0 : 4294967295.0;
  return value && value->kind == JSON_NUMBER && value->number >= 0 && value->number <= most &&
         value->number == (double)(size_t)value->number;
}

static char peek(Reader *reader) {
  while (*reader->at == ' ' || *reader->at == '\n' || *reader->at == '\r' || *reader->at == '\t') reader->at++;
  return *reader->at;
}

static bool take(Reader *reader, const char *word) {
  if (!peek(reader) || strncmp(reader->at, word, strlen(word))) return false;
  reader->at += strlen(word);
  return true;
}

/* The number in \uXXXX, or -1. */
static long escaped_code(const char *text) {
  if (text[0] != '\\' || text[1] != 'u') return -1;
  long code = 0;
  for (int i = 2; i < 6; i++) {
    char digit = text[i], letter = (char)(digit | 0x20);
    if (digit >= '0' && digit <= '9') code = code * 16 + digit - '0';
    else if (letter >= 'a' && letter <= 'f') code = code * 16 + letter - 'a' + 10;
    else return -1;
  }
  return code;
}

static char *put_utf8(char *out, long code) {
  static const unsigned char LEADS[] = {0, 0xC0, 0xE0, 0xF0};
  /* Python keeps a file name's byte that is not UTF-8 as a lone surrogate. */
  if (code >= 0xDC80 && code <= 0xDCFF) {
    *out = (char)(code & 0xFF);
    return out + 1;
  }
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *out++ = (char)(LEADS[more] | code >> 6 * more);
  while (more--) *out++ = (char)(0x80 | (code >> 6 * more & 0x3F));
  return out;
}

static bool read_string(Reader *reader, Bytes *string) {
  static const char ESCAPES[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
  if (!take(reader, "\"")) return false;
  char *start = reader->at, *in = start, *out = start;
  while (*in != '"') {
    long code = escaped_code(in);
    if (!*in) return false;
    if (code >= 0) {
      in += 6;
      long low = code >= 0xD800 && code < 0xDC00 ? escaped_code(in) : -1;
      if (low >= 0xDC00 && low < 0xE000) {
        code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
        in += 6;
      }
      out = put_utf8(out, code);
    } else if (*in == '\\') {
      size_t which = 0;
      while (ESCAPES[which] && ESCAPES[which] != in[1]) which++;
      if (!ESCAPES[which]) return false;
      *out++ = MEANINGS[which];
      in += 2;
    } else {
      *out++ = *in++;
    }
  }
  *out = 0;
  reader->at = in + 1;
  *string = (Bytes){start, (size_t)(out - start)};
  return true;
}

/* An element type's name ends with its bits, as in float32. */
static size_t element_size(const char *name) {
  const char *bits = name + strcspn(name, "0123456789");
  static const char *const KNOWN[] = {"8", "16", "32", "64", "128"};
  for (size_t i = 0; i < sizeof KNOWN / sizeof *KNOWN; i++)
    if (!strcmp(bits, KNOWN[i])) return (size_t)1 << i;
  return !strcmp(name, "bool");
}

static bool resolve_array(Json *value, Bytes data) {
  const Json *type = optional(value, "$array"), *shape = optional(value, "shape"), *at = optional(value, "at");
  if (type->kind != JSON_STRING || !shape || shape->kind != JSON_LIST || !is_size(at)) return false;
  size_t size = element_size(type->bytes.data), start = (size_t)at->number;
  if (!size) return false;
  EACH(extent, shape) {
    if (!is_size(extent) || __builtin_mul_overflow(size, (size_t)extent->number, &size)) return false;
  }
  if (start > data.size || size > data.size - start) return false;
  value->kind = JSON_BYTES;
  value->bytes = (Bytes){data.data + start, size};
  return true;
}

static bool read_value(Reader *reader, Json *value, int depth);

static bool read_members(Reader *reader, Json *value, const char *closing, int depth) {
  if (take(reader, closing)) return true;
  Json **place = &value->first;
  do {
    Json *member = *place = allocate(1, sizeof *member);
    place = &member->next;
    value->count++;
    if (value->kind == JSON_OBJECT) {
      Bytes key;
      if (!read_string(reader, &key) || !take(reader, ":")) return false;
      member->key = key.data;
    }
    if (!read_value(reader, member, depth + 1)) return false;
  } while (take(reader, ","));
  return take(reader, closing);
}

static bool read_value(Reader *reader, Json *value, int depth) {
  if (depth > MOST_DEPTH || ++reader->values > MOST_VALUES) return false;
  if (take(reader, "null")) return true;
  if (take(reader, "[")) {
    value->kind = JSON_LIST;
    return read_members(reader, value, "]", depth);
  }
  if (take(reader, "{")) {
    value->kind = JSON_OBJECT;
    if (!read_members(reader, value, "}", depth)) return false;
    return !optional(value, "$array") || resolve_array(value, reader->data);
  }
  char first = peek(reader);
  if (first == '"') {
    value->kind = JSON_STRING;
    return read_string(reader, &value->bytes);
  }
  if (take(reader, "true") || take(reader, "false")) {
    value->kind = JSON_BOOLEAN;
    value->number = first == 't';
    return true;
  }
  if (first != '-' && (first < '0' || first > '9')) return false;
  char *start = reader->at;
  value->kind = JSON_NUMBER;
  value->number = strtod(start, &reader->at);
  return reader->at > start;
}

Json *parse_json(char *text, size_t size, Bytes data) {
  Reader reader = {text, text + size, 0, data};
  Json *value = allocate(1, sizeof *value);
  if (read_value(&reader, value, 0) && !peek(&reader) && reader.at == reader.end) return value;
  free_json(value);
  return NULL;
}

void free_json(Json *value) {
  while (value) {
    Json *next = value->next;
    free_json(value->first);
    free(value);
    value = next;
  }
}

const Json *optional(const Json *object, const char *key) {
  if (!object || object->kind != JSON_OBJECT) return NULL;
  EACH(member, object) {
    if (!strcmp(member->key, key)) return member->kind == JSON_NULL ? NULL : member;
  }
  return NULL;
}

static const Json *checked(const Json *value, bool fits) {
  static const Json nothing = {.bytes = {"", 0}};
  if (fits) return value;
  fail("error", "the request has a missing or wrong field %s", value && value->key ? value->key : "");
  return &nothing;
}

static const Json *of_kind(const Json *value, JsonKind kind) { return checked(value, value && value->kind == kind); }

const Json *as_list(const Json *value) { return of_kind(value, JSON_LIST); }
const char *as_string(const Json *value) { return of_kind(value, JSON_STRING)->bytes.data; }
Bytes as_bytes(const Json *value) { return of_kind(value, JSON_BYTES)->bytes; }
size_t as_size(const Json *value) { return (size_t)checked(value, is_size(value))->number; }
double as_number(const Json *value) { return of_kind(value, JSON_NUMBER)->number; }
bool as_boolean(const Json *value) { return of_kind(value, JSON_BOOLEAN)->number != 0; }
