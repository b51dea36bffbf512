/* A program's entry on Android, which the NDK would link in. */
#include "libc.h"

#ifdef __ANDROID__
typedef void (*Hook)(void);
typedef struct { Hook *preinit, *init, *fini; } Hooks;

int main(void);
void __libc_init(void *stack, Hook unused, int (*main)(void), const Hooks *hooks) __attribute__((noreturn));

__attribute__((used, visibility("hidden"))) void start_main(void *stack) {
  static Hook none[] = {(Hook)-1, NULL}; /* each list begins with -1 and ends with 0 */
  static const Hooks hooks = {none, none, none};
  __libc_init(stack, NULL, main, &hooks);
}

#if defined(__x86_64__)
__asm__(".text; .globl _start; _start: mov %rsp, %rdi; and $-16, %rsp; call start_main");
#elif defined(__aarch64__)
__asm__(".text; .globl _start; _start: mov x0, sp; b start_main");
#else
__asm__(".text; .globl _start; .type _start, %function; _start: mov r0, sp; b start_main");
#endif
#endif
