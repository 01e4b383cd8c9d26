/* Checks the stand-in's guesses against a driver. Usage: standin_probe [id...]
 * Exits with 0 if all agree, 1 if any does not, and 2 if there is no driver or no such id. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe/probe.h"

enum { SECONDS_PER_PROBE = 30, EXIT_SKIPPED = 77, OBSERVATION_BYTES = 1024 };

/* Written as it happens, so that what came before a crash is kept. */
static int observation_pipe;

void note(const char *label, long long value) {
  dprintf(observation_pipe, " %s=%lld", label, value);
}

void skip(const char *reason) {
  dprintf(observation_pipe, " %s", reason);
  _exit(EXIT_SKIPPED);
}

void require(CUresult status, const char *call) {
  if (status == CUDA_SUCCESS) return;
  dprintf(observation_pipe, " (stopped by error %d: %s)", status, call);
  _exit(1);
}

/* A guess may break the driver for good, so each runs in a child, and this process never loads it.
 * Returns the child's exit code, or -1. */
static int observe(void (*run)(void), char out_text[OBSERVATION_BYTES]) {
  int ends[2], status;
  snprintf(out_text, OBSERVATION_BYTES, " (cannot start a process)");
  fflush(stdout);
  if (pipe(ends)) return -1;
  pid_t child = fork();
  if (child == 0) {
    observation_pipe = ends[1];
    alarm(SECONDS_PER_PROBE);
    scene_set_up();
    run();
    _exit(0);
  }
  close(ends[1]);
  size_t length = 0;
  for (ssize_t got; (got = read(ends[0], out_text + length, OBSERVATION_BYTES / 2 - length)) > 0;) {
    length += (size_t)got;
  }
  close(ends[0]);
  if (child < 0 || waitpid(child, &status, 0) != child) return -1;
  out_text[length] = '\0';
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  snprintf(out_text + length, OBSERVATION_BYTES - length, " (%s)",
           WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status)));
  return -1;
}

static void describe_driver(void) {
  char name[128];
  int version;
  MUST(cuDeviceGetName(name, sizeof name, 0));
  MUST(cuDriverGetVersion(&version));
  dprintf(observation_pipe, " %s, driver version %d", name, version);
}

static bool disagrees(const struct probe *probe) {
  char seen[OBSERVATION_BYTES];
  int code = observe(probe->run, seen);
  bool agrees = code == 0 && seen[0] && strcmp(seen + 1, probe->assumed) == 0;
  const char *verdict = agrees ? "agree" : code == EXIT_SKIPPED ? "not run" : "DISAGREE";
  printf("%-24s| assumed: %s | observed:%s | %s\n", probe->id, probe->assumed, seen, verdict);
  return !agrees && code != EXIT_SKIPPED;
}

static bool is_chosen(const char *id, int argc, char **argv) {
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], id) == 0) return true;
  }
  return argc == 1;
}

int main(int argc, char **argv) {
  const struct probe *groups[] = {capture_probes, unsafe_call_probes, update_probes,
                                  conditional_probes, other_probes};
  char device[OBSERVATION_BYTES];
  if (observe(describe_driver, device) != 0) {
    fprintf(stderr, "standin_probe: no usable driver:%s\n", device);
    return 2;
  }
  printf("device:%s\n", device);
  int probes = 0, disagreements = 0;
  for (size_t i = 0; i < sizeof groups / sizeof *groups; ++i) {
    for (const struct probe *probe = groups[i]; probe->id; ++probe) {
      if (!is_chosen(probe->id, argc, argv)) continue;
      ++probes;
      disagreements += disagrees(probe);
    }
  }
  printf("%d of %d guesses disagree\n", disagreements, probes);
  if (probes < argc - 1) {
    fputs("standin_probe: an argument is not the id of a guess\n", stderr);
    return 2;
  }
  return disagreements != 0;
}
