/* The parts of Android's C library that differ from glibc's on x86-64. bionic_NAME replaces the import NAME.
 * Every other import, such as those for threads and locks, has the same types and constants in both. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <wchar.h>

/* Streams. Old Android code reaches the standard three as the elements of an array. */

char bionic___sF[3][152];

static FILE *real(void *stream) {
  if (stream == bionic___sF[0]) return stdin;
  if (stream == bionic___sF[1]) return stdout;
  return stream == bionic___sF[2] ? stderr : stream;
}

int bionic_fclose(void *f) { return fclose(real(f)); }
int bionic_feof(void *f) { return feof(real(f)); }
int bionic_ferror(void *f) { return ferror(real(f)); }
int bionic_fflush(void *f) { return fflush(real(f)); }
int bionic_fgetc(void *f) { return fgetc(real(f)); }
char *bionic_fgets(char *text, int size, void *f) { return fgets(text, size, real(f)); }
int bionic_fileno(void *f) { return fileno(real(f)); }
int bionic_fputc(int c, void *f) { return fputc(c, real(f)); }
wint_t bionic_fputwc(wchar_t c, void *f) { return fputwc(c, real(f)); }
size_t bionic_fread(void *data, size_t size, size_t count, void *f) { return fread(data, size, count, real(f)); }
int bionic_fseek(void *f, long offset, int whence) { return fseek(real(f), offset, whence); }
int bionic_fseeko(void *f, off_t offset, int whence) { return fseeko(real(f), offset, whence); }
long bionic_ftell(void *f) { return ftell(real(f)); }
off_t bionic_ftello(void *f) { return ftello(real(f)); }
size_t bionic_fwrite(void *data, size_t size, size_t count, void *f) { return fwrite(data, size, count, real(f)); }
int bionic_getc(void *f) { return getc(real(f)); }
wint_t bionic_getwc(void *f) { return getwc(real(f)); }
void bionic_rewind(void *f) { rewind(real(f)); }
void bionic_setbuf(void *f, char *buffer) { setvbuf(real(f), buffer, buffer ? _IOFBF : _IONBF, 1024); }
int bionic_ungetc(int c, void *f) { return ungetc(c, real(f)); }
wint_t bionic_ungetwc(wint_t c, void *f) { return ungetwc(c, real(f)); }
int bionic_vfprintf(void *f, const char *format, va_list values) { return vfprintf(real(f), format, values); }

int bionic_fprintf(void *f, const char *format, ...) {
  va_list values;
  va_start(values, format);
  int written = vfprintf(real(f), format, values);
  va_end(values);
  return written;
}

/* Checked functions. The last parameter of each is the size of a buffer, where the compiler knew it. */

static void must_fit(size_t size, size_t room) {
  if (size <= room) return;
  fputs("buffer overflow detected in the Android library\n", stderr);
  abort();
}

size_t bionic___strlen_chk(const char *text, size_t room) {
  must_fit(strlen(text) + 1, room);
  return strlen(text);
}

const char *bionic___strchr_chk(const char *text, int c, size_t room) {
  must_fit(strlen(text) + 1, room);
  return strchr(text, c);
}

char *bionic___strncpy_chk2(char *to, const char *from, size_t size, size_t room) {
  must_fit(size, room);
  return strncpy(to, from, size);
}

size_t bionic___fread_chk(void *data, size_t size, size_t count, void *f, size_t room) {
  must_fit(size * count, room);
  return fread(data, size, count, real(f));
}

ssize_t bionic___write_chk(int descriptor, const void *data, size_t size, size_t room) {
  must_fit(size, room);
  return write(descriptor, data, size);
}

/* Errors */

int *bionic___errno(void) { return &errno; }
char *bionic___gnu_strerror_r(int code, char *text, size_t size) { return strerror_r(code, text, size); }

int bionic_strerror_r(int code, char *text, size_t size) {
  char own[128];
  return (size_t)snprintf(text, size, "%s", strerror_r(code, own, sizeof own)) < size ? 0 : ERANGE;
}

/* The system. Older glibc exports no stat or gettid, and an import without a version gets its first realpath. */

int bionic_stat(const char *path, struct stat *found) { return stat(path, found); }
int bionic_lstat(const char *path, struct stat *found) { return lstat(path, found); }
int bionic_lstat64(const char *path, struct stat *found) { return lstat(path, found); }
int bionic_fstat(int descriptor, struct stat *found) { return fstat(descriptor, found); }
int bionic_fstatat(int at, const char *path, struct stat *found, int flags) { return fstatat(at, path, found, flags); }
pid_t bionic_gettid(void) { return (pid_t)syscall(SYS_gettid); }
char *bionic_realpath(const char *path, char *resolved) { return realpath(path, resolved); }

long bionic_sysconf(int name) {
  switch (name) { /* the numbers of bionic's bits/sysconf.h */
    case 0x06: return sysconf(_SC_CLK_TCK);
    case 0x0b: return sysconf(_SC_OPEN_MAX);
    case 0x27:
    case 0x28: return sysconf(_SC_PAGESIZE);
    case 0x4c: return sysconf(_SC_THREAD_STACK_MIN);
    case 0x60: return sysconf(_SC_NPROCESSORS_CONF);
    case 0x61: return sysconf(_SC_NPROCESSORS_ONLN);
    case 0x62: return sysconf(_SC_PHYS_PAGES);
    case 0x63: return sysconf(_SC_AVPHYS_PAGES);
  }
  errno = EINVAL;
  return -1;
}

/* Signals. Android's set is the kernel's own 64 bits. */

int bionic_sigfillset(uint64_t *set) {
  *set = UINT64_MAX;
  return 0;
}

int bionic_sigdelset(uint64_t *set, int number) {
  *set &= ~(UINT64_C(1) << (number - 1));
  return 0;
}

int bionic_pthread_sigmask(int how, const uint64_t *set, uint64_t *old) {
  sigset_t wide, wide_old;
  sigemptyset(&wide);
  if (set) memcpy(&wide, set, sizeof *set);
  int code = pthread_sigmask(how, set ? &wide : NULL, &wide_old);
  if (old && !code) memcpy(old, &wide_old, sizeof *old);
  return code;
}

/* The library imports no pthread_exit, so a clean-up handler only ever runs when it is popped. */

typedef struct { void *previous, (*routine)(void *), *argument; } Cleanup;

void bionic___pthread_cleanup_push(Cleanup *cleanup, void (*routine)(void *), void *argument) {
  *cleanup = (Cleanup){NULL, routine, argument};
}

void bionic___pthread_cleanup_pop(Cleanup *cleanup, int execute) {
  if (execute) cleanup->routine(cleanup->argument);
}

/* Android's log, of which warnings and worse are kept, and its properties, of which there are none. */

enum { LOG_WARNING = 5, LOG_ERROR = 6 };

int bionic___android_log_write(int priority, const char *tag, const char *text) {
  (void)tag;
  int on_stderr_too = text[0] && !strncmp(text + 1, "0000 ", 5); /* Abseil's lines begin like E0000 */
  if (priority < LOG_WARNING || on_stderr_too) return 0;
  return fprintf(stderr, "%s: %s\n", priority < LOG_ERROR ? "WARNING" : "ERROR", text);
}

int bionic___android_log_vprint(int priority, const char *tag, const char *format, va_list values) {
  char text[4096];
  vsnprintf(text, sizeof text, format, values);
  return bionic___android_log_write(priority, tag, text);
}

int bionic___android_log_print(int priority, const char *tag, const char *format, ...) {
  va_list values;
  va_start(values, format);
  int written = bionic___android_log_vprint(priority, tag, format, values);
  va_end(values);
  return written;
}

void bionic_android_set_abort_message(const char *text) { fprintf(stderr, "%s\n", text); }

const void *bionic___system_property_find(const char *name) {
  (void)name;
  return NULL;
}

int bionic___system_property_get(const char *name, char *value) {
  (void)name;
  value[0] = 0;
  return 0;
}

/* What running a model never needs, and glibc lacks or has with other types. A call says so, and aborts. */

#define MISSING(name)                                                                  \
  void bionic_##name(void) {                                                           \
    fputs("the Android library called " #name ", which liteprobe lacks\n", stderr);    \
    abort();                                                                           \
  }

MISSING(AAssetDir_close)
MISSING(AAssetDir_getNextFileName)
MISSING(AAssetManager_fromJava)
MISSING(AAssetManager_open)
MISSING(AAssetManager_openDir)
MISSING(AAsset_close)
MISSING(AAsset_getBuffer)
MISSING(AAsset_getLength)
MISSING(freeaddrinfo)
MISSING(gai_strerror)
MISSING(getaddrinfo)
MISSING(pathconf)
MISSING(sigaction)
/* Android's long double has 128 bits. */
MISSING(frexpl)
MISSING(strtold)
MISSING(strtold_l)
MISSING(wcstold)
