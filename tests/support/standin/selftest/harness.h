/* Checks, and a runner that gives each test a process of its own. */
#ifndef STANDIN_SELFTEST_HARNESS_H_
#define STANDIN_SELFTEST_HARNESS_H_

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static inline void expect_equal(long long actual, long long expected, const char *text, int line) {
  if (actual == expected) return;
  fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, text, actual, expected);
  exit(1);
}

#define EXPECT(actual, expected) \
  expect_equal((long long)(actual), (long long)(expected), #actual, __LINE__)
#define CHECK(condition) expect_equal(!!(condition), 1, #condition, __LINE__)
#define OK(call) expect_equal((call), 0, #call, __LINE__)

struct test {
  const char *name;
  void (*run)(void);
};

#define TEST(function) {#function, function}

static inline int run_tests(const struct test *tests, size_t count) {
  int failures = 0;
  for (size_t i = 0; i < count; ++i) {
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
      tests[i].run();
      exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    printf("%s %s\n", status ? "FAIL" : "ok  ", tests[i].name);
    failures += status != 0;
  }
  return failures != 0;
}

#endif /* STANDIN_SELFTEST_HARNESS_H_ */
