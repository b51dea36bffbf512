/* The native agent's loop: requests on standard input, replies on standard output. */
#include "requests.h"

static int incoming;

/* Ends the agent and whatever a driver has started. The words are LINK_CLOSED in protocol.py. */
__attribute__((noreturn)) static void leave(const char *why) {
  char line[160];
  int size = snprintf(line, sizeof line, "\nliteprobe agent: the link has closed (%s)\n", why);
  bool told = write(2, line, (size_t)size) == size;
  kill(0, SIGKILL);
  _exit(told ? 1 : 2);
}

/* The input ends when the host does, even by SIGKILL and while a driver hangs here. */
static void *watch_input(void *unused) {
  (void)unused;
  struct pollfd input = {incoming, POLLRDHUP, 0};
  while (poll(&input, 1, -1) <= 0) continue;
  leave("the input has ended");
}

int main(void) {
  /* A signal to all of a job's processes must not look like a crash. */
  signal(SIGINT, SIG_IGN);
  signal(SIGTERM, SIG_IGN);
  signal(SIGPIPE, SIG_IGN);
  setpgid(0, 0);

  /* Drivers print to standard output, so that now leads to the log, and the frames go past it. */
  incoming = fcntl(0, F_DUPFD_CLOEXEC, 3);
  int outgoing = fcntl(1, F_DUPFD_CLOEXEC, 3);
  dup2(open("/dev/null", O_RDONLY), 0);
  dup2(2, 1);

  pthread_t watcher;
  if (pthread_create(&watcher, NULL, watch_input, NULL)) return 1;
  for (;;) {
    Request request = {0};
    const char *problem = read_request(incoming, &request);
    if (problem) leave(problem);
    if (!answer(&request, outgoing)) leave("the output has closed");
    free_request(&request);
  }
}
