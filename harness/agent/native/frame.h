/* The frames of docs/command-line.md: reading a request, and building and sending a reply. */
#pragma once
#include "json.h"

typedef struct { Buffer text, data; Json *json; } Request;

/* Returns NULL, or why there is no request. Free it either way. */
const char *read_request(int descriptor, Request *request);
void free_request(Request *request);

/* The reply is a JSON object that is open from the start. `key` is NULL inside a list. */
void begin_reply(void);
void put_open(const char *key, char bracket);
void put_close(char bracket);
void put_word(const char *key, const char *word); /* true, false or null */
void put_number(const char *key, double number);
void put_string(const char *key, const char *text);
void put_array(const char *key, const char *type, size_t rank, const int *extents, Bytes bytes);
void put_bytes(const char *key, Bytes bytes);

/* Sends the reply, or in its place the failure if there is one, and begins the next. False if the link is gone. */
bool send_reply(int descriptor);
