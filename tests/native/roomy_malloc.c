/* Preloaded, this leaves a spare kilobyte behind each allocation, where a small overrun does no harm. */
#include <stddef.h>

void *__libc_malloc(size_t size);
void *__libc_realloc(void *memory, size_t size);

void *malloc(size_t size) { return __libc_malloc(size + 1024); }
void *realloc(void *memory, size_t size) { return __libc_realloc(memory, size ? size + 1024 : 0); }
