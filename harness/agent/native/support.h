/* Failures, memory, time and libraries. */
#pragma once
#include "libc.h"

typedef struct { const char *data; size_t size; } Bytes;

/* A buffer that grows. A zero byte always follows its content, once it has any. */
typedef struct { char *data; size_t size, room; } Buffer;

void append(Buffer *buffer, const void *data, size_t size);
void append_formatted(Buffer *buffer, const char *format, va_list values);
const char *text_of(const Buffer *buffer);
void empty(Buffer *buffer);

/* Zeroed. Out of memory, the agent ends. */
void *allocate(size_t count, size_t size);

/* Why the present request ends early. `stop` is one of the protocol's words, or NULL while all is well. */
extern struct Failure { const char *stop; Buffer reason; } failure;

/* Records the request's first failure, and returns false. */
bool fail(const char *stop, const char *format, ...) __attribute__((format(printf, 2, 3)));

double seconds_now(void);

/* A function of a library, and the variable that receives its address. A list of them ends with an empty one. */
typedef struct { const char *name; void *variable; } Import;
#define IMPORT(name) {#name, &name}

/* Given a macro that lists F(result, name, parameters...), declares a pointer for each, and their IMPORTS. */
#define IMPORT_POINTER(result, name, ...) static result (*name)(__VA_ARGS__);
#define IMPORT_ENTRY(result, name, ...) IMPORT(name),
#define DECLARE_IMPORTS(LISTED) LISTED(IMPORT_POINTER) static const Import IMPORTS[] = {LISTED(IMPORT_ENTRY){0}};

/* Each fails as unavailable. */
void *open_library(const char *path);
bool import_all(void *library, const char *path, const Import *imports);
