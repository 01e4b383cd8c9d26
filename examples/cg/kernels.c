/* The solver's kernels for the CPU. Scalars live in one-element arrays, so that no value passes
 * through Python between two launches. */
#include <stdint.h>

/* y = A x, for A in compressed rows. */
void multiply(int64_t n, const int32_t *starts, const int32_t *columns, const double *values,
              const double *x, double *y) {
  for (int64_t row = 0; row < n; row++) {
    double sum = 0;
    for (int64_t i = starts[row]; i < starts[row + 1]; i++) sum += values[i] * x[columns[i]];
    y[row] = sum;
  }
}

/* Separate partial sums let the compiler use vector instructions without reordering additions. */
void dot(int64_t n, const double *x, const double *y, double *result) {
  enum { SUMS = 8 };
  double partial[SUMS] = {0}, sum = 0;
  int64_t i = 0;
  for (; i + SUMS <= n; i += SUMS) {
    for (int j = 0; j < SUMS; j++) partial[j] += x[i + j] * y[i + j];
  }
  for (; i < n; i++) sum += x[i] * y[i];
  for (int j = 0; j < SUMS; j++) sum += partial[j];
  *result = sum;
}

/* x += alpha p and r -= alpha q, for alpha = top / bottom. */
void descend(int64_t n, const double *top, const double *bottom, const double *p, const double *q,
             double *x, double *r) {
  const double alpha = *top / *bottom;
  for (int64_t i = 0; i < n; i++) {
    x[i] += alpha * p[i];
    r[i] -= alpha * q[i];
  }
}

void precondition(int64_t n, const double *inverse_diagonal, const double *r, double *z) {
  for (int64_t i = 0; i < n; i++) z[i] = inverse_diagonal[i] * r[i];
}

/* p = z + beta p, for beta = top / bottom. */
void turn(int64_t n, const double *top, const double *bottom, const double *z, double *p) {
  const double beta = *top / *bottom;
  for (int64_t i = 0; i < n; i++) p[i] = z[i] + beta * p[i];
}

void advance(const double *next_rz, double *rz, int64_t *iterations) {
  *rz = *next_rz;
  ++*iterations;
}

/* Takes the squared norms of the residual and of b. A NaN also ends the solve. */
void check(double tolerance, const double *rr, const double *bb, int32_t *unfinished) {
  *unfinished = *rr > tolerance * tolerance * *bb;
}
