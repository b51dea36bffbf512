#include "frame.h"

enum { VERSION = 2, ALIGNMENT = 16, MOST_JSON_BYTES = 16 << 20, CHUNK = 1 << 16 };
#define MOST_DATA_BYTES (sizeof(size_t) == 8 ? (uint64_t)17 << 30 : (uint64_t)1 << 30)

/* Every platform of the agent is little-endian, like the frames. */
typedef struct { char magic[4]; uint32_t version, text_size, checksum; uint64_t data_size; } Header;
_Static_assert(sizeof(Header) == 24, "the header has no padding");

static Buffer reply_text, reply_data;

static uint32_t crc32(uint32_t sum, const Buffer *buffer) {
  static uint32_t table[256];
  if (!table[1]) {
    for (uint32_t byte = 0; byte < 256; byte++) {
      uint32_t entry = byte;
      for (int bit = 0; bit < 8; bit++) entry = entry >> 1 ^ (entry & 1 ? 0xEDB88320 : 0);
      table[byte] = entry;
    }
  }
  sum = ~sum;
  for (size_t i = 0; i < buffer->size; i++) sum = table[(sum ^ (unsigned char)buffer->data[i]) & 0xFF] ^ sum >> 8;
  return ~sum;
}

/* In chunks, so that a false length takes no memory. */
static bool read_exactly(int descriptor, Buffer *buffer, size_t size) {
  static char chunk[CHUNK];
  append(buffer, "", 0);
  while (buffer->size < size) {
    ssize_t got = read(descriptor, chunk, size - buffer->size < CHUNK ? size - buffer->size : CHUNK);
    if (got > 0) append(buffer, chunk, (size_t)got);
    else if (!got || errno != EINTR) return false;
  }
  return true;
}

const char *read_request(int descriptor, Request *request) {
  Header header;
  if (!read_exactly(descriptor, &request->text, sizeof header)) return "the input has ended";
  memcpy(&header, request->text.data, sizeof header);
  empty(&request->text);
  if (memcmp(header.magic, "LPRB", 4)) return "a frame doesn't begin with LPRB";
  if (header.version != VERSION) return "the host speaks another protocol";
  if (header.text_size > MOST_JSON_BYTES || header.data_size > MOST_DATA_BYTES) return "a frame is too long";
  if (!read_exactly(descriptor, &request->text, header.text_size) ||
      !read_exactly(descriptor, &request->data, (size_t)header.data_size))
    return "a frame is cut off";
  if (crc32(crc32(0, &request->text), &request->data) != header.checksum) return "a frame doesn't match its checksum";
  request->json = parse_json(request->text.data, request->text.size, (Bytes){request->data.data, request->data.size});
  return request->json && request->json->kind == JSON_OBJECT ? NULL : "a frame is malformed";
}

void free_request(Request *request) {
  free_json(request->json);
  free(request->text.data);
  free(request->data.data);
  *request = (Request){0};
}

__attribute__((format(printf, 1, 2))) static void print(const char *format, ...) {
  va_list values;
  va_start(values, format);
  append_formatted(&reply_text, format, values);
  va_end(values);
}

/* The length of the valid UTF-8 character of several bytes at `text`, or 0. */
static size_t wide_character(const unsigned char *text) {
  if (text[0] < 0xC2 || text[0] > 0xF4) return 0;
  size_t size = text[0] < 0xE0 ? 2 : text[0] < 0xF0 ? 3 : 4;
  unsigned least = text[0] == 0xE0 ? 0xA0 : text[0] == 0xF0 ? 0x90 : 0x80;
  unsigned most = text[0] == 0xED ? 0x9F : text[0] == 0xF4 ? 0x8F : 0xBF;
  if (text[1] < least || text[1] > most) return 0;
  for (size_t i = 2; i < size; i++)
    if ((text[i] & 0xC0) != 0x80) return 0;
  return size;
}

static void quote(const char *text) {
  print("\"");
  for (const unsigned char *at = (const unsigned char *)text; *at;) {
    size_t wide = wide_character(at);
    if (wide) append(&reply_text, at, wide);
    else if (*at >= 0x80) print("\\ufffd");
    else if (*at < ' ' || *at == '"' || *at == '\\') print("\\u%04x", *at);
    else append(&reply_text, at, 1);
    at += wide ? wide : 1;
  }
  print("\"");
}

static void begin_value(const char *key) {
  char last = reply_text.data[reply_text.size - 1];
  if (last != '{' && last != '[') print(",");
  if (!key) return;
  quote(key);
  print(":");
}

void begin_reply(void) {
  empty(&reply_text);
  empty(&reply_data);
  print("{");
}

void put_open(const char *key, char bracket) {
  begin_value(key);
  print("%c", bracket);
}

void put_close(char bracket) { print("%c", bracket); }

void put_word(const char *key, const char *word) {
  begin_value(key);
  print("%s", word);
}

void put_number(const char *key, double number) {
  begin_value(key);
  print("%.17g", number);
}

void put_string(const char *key, const char *text) {
  begin_value(key);
  quote(text);
}

void put_array(const char *key, const char *type, size_t rank, const int *extents, Bytes bytes) {
  static const char padding[ALIGNMENT];
  put_open(key, '{');
  put_string("$array", type);
  put_open("shape", '[');
  for (size_t axis = 0; axis < rank; axis++) put_number(NULL, extents[axis]);
  put_close(']');
  put_number("at", (double)reply_data.size);
  put_close('}');
  append(&reply_data, bytes.data, bytes.size);
  append(&reply_data, padding, -bytes.size % ALIGNMENT);
}

void put_bytes(const char *key, Bytes bytes) { put_array(key, "uint8", 1, &(int){(int)bytes.size}, bytes); }

static bool write_all(int descriptor, const char *data, size_t size) {
  while (size) {
    ssize_t written = write(descriptor, data, size);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    data += written;
    size -= (size_t)written;
  }
  return true;
}

bool send_reply(int descriptor) {
  if (failure.stop) {
    begin_reply();
    put_string("stop", failure.stop);
    put_string("reason", text_of(&failure.reason));
    failure.stop = NULL;
  }
  put_close('}');
  uint32_t checksum = crc32(crc32(0, &reply_text), &reply_data);
  Header header = {{'L', 'P', 'R', 'B'}, VERSION, (uint32_t)reply_text.size, checksum, reply_data.size};
  bool sent = write_all(descriptor, (const char *)&header, sizeof header) &&
              write_all(descriptor, reply_text.data, reply_text.size) &&
              write_all(descriptor, reply_data.data, reply_data.size);
  begin_reply();
  return sent;
}
