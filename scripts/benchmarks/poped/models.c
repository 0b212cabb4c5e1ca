/* The benchmark's differential equations, in the form that deSolve loads. */
#include <R.h>
#include <math.h>

static double p[11];

void load_parameters(void (*copy)(int *, double *)) {
  int count = 11;
  copy(&count, p);
}

void two_compartment(int *n, double *t, double *x, double *dx, double *out, int *sizes) {
  double CL = p[0], V1 = p[1], ka = p[2], Q = p[3], V2 = p[4];
  double exchange = Q * (x[1] / V1 - x[2] / V2);
  dx[0] = -ka * x[0];
  dx[1] = ka * x[0] - CL * x[1] / V1 - exchange;
  dx[2] = exchange;
}

/* The last state is the rate of infusion, which events switch on and off. */
void hcv(int *n, double *t, double *x, double *dx, double *out, int *sizes) {
  double ka = p[0], ke = p[1], V = p[2], ec50 = p[3], hill = p[4], delta = p[5], c = p[6];
  double escape = 1 / (1 + pow(fmax(x[1], 0) / (V * ec50), hill));
  double infection = 1e-7 * x[2] * x[4];
  dx[0] = x[5] - ka * x[0];
  dx[1] = ka * x[0] - ke * x[1];
  dx[2] = 20000 - infection - 0.001 * x[2];
  dx[3] = infection - delta * x[3];
  dx[4] = 100 * escape * x[3] - c * x[4];
  dx[5] = 0;
}

void tmdd(int *n, double *t, double *x, double *dx, double *out, int *sizes) {
  double CL = p[0], V1 = p[1], Q = p[2], V2 = p[3], ka = p[5];
  double R0 = p[6], kd = p[7], kdeg = p[8], kint = p[9];
  double unbound = x[1] / V1, exchange = Q * (unbound - x[2] / V2);
  double binding = 50 * (unbound * x[3] - kd * x[4]);
  dx[0] = -ka * x[0];
  dx[1] = ka * x[0] - CL * unbound - exchange - V1 * binding;
  dx[2] = exchange;
  dx[3] = kdeg * (R0 - x[3]) - binding;
  dx[4] = binding - kint * x[4];
}
