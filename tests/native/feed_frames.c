/* Gives the native agent's parser and handlers one request from each file, and prints why it refuses any. */
#include "requests.h"

int main(int count, char **paths) {
  for (int i = 1; i < count; i++) {
    Request request = {0};
    int file = open(paths[i], O_RDONLY);
    const char *problem = read_request(file, &request);
    if (problem) fprintf(stderr, "%s\n", problem);
    else if (!answer(&request, 1)) return 1;
    free_request(&request);
    close(file);
  }
  return 0;
}
