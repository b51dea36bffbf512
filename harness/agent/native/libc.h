/* All that the agent uses of the C library.
 *
 * Android's headers come only with the NDK, so the agent declares the functions itself, and uses none whose
 * types differ between platforms. With glibc the real headers are read too, which checks these declarations. */
#pragma once

#ifdef __ANDROID__
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ssize_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __builtin_va_list va_list;
typedef _Bool bool;
typedef long pthread_t;
typedef void pthread_attr_t;
typedef unsigned nfds_t;
struct timespec { long tv_sec, tv_nsec; };
struct pollfd { int fd; short events, revents; };
#define true 1
#define false 0
#define NULL ((void *)0)
#define va_start __builtin_va_start
#define va_copy __builtin_va_copy
#define va_end __builtin_va_end
#define errno (*__errno())
#define SIG_IGN ((void (*)(int))1)
#define RTLD_NOW (sizeof(void *) == 8 ? 2 : 0)
enum { EINTR = 4, SIGINT = 2, SIGKILL = 9, SIGPIPE = 13, SIGTERM = 15, CLOCK_MONOTONIC = 1, POLLRDHUP = 0x2000 };
enum { O_RDONLY = 0, F_DUPFD_CLOEXEC = 1030 };
int *__errno(void);
#else
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#endif

extern char **environ;

void *calloc(size_t count, size_t size);
void *realloc(void *memory, size_t size);
void free(void *memory);
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
int memcmp(const void *first, const void *second, size_t size);
size_t strlen(const char *text);
size_t strcspn(const char *text, const char *stops);
int strcmp(const char *first, const char *second);
int strncmp(const char *first, const char *second, size_t size);
double strtod(const char *text, char **end);
int snprintf(char *text, size_t size, const char *format, ...);
int vsnprintf(char *text, size_t size, const char *format, va_list values);
char *getenv(const char *name);
int access(const char *path, int mode);
int setenv(const char *name, const char *value, int overwrite);

int open(const char *path, int flags, ...);
int fcntl(int descriptor, int command, ...);
int close(int descriptor);
int dup2(int from, int to);
ssize_t read(int descriptor, void *data, size_t size);
ssize_t pread64(int descriptor, void *data, size_t size, int64_t start);
ssize_t write(int descriptor, const void *data, size_t size);
int poll(struct pollfd *descriptors, nfds_t count, int milliseconds);
int clock_gettime(int clock, struct timespec *now);
int setpgid(int process, int group);
int kill(int process, int number);
void (*signal(int number, void (*handler)(int)))(int);
void _exit(int code) __attribute__((noreturn));
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument);

void *dlopen(const char *path, int flags);
void *dlsym(void *library, const char *name);
char *dlerror(void);
