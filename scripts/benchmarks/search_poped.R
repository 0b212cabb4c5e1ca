# PopED's search for eight warfarin times. Prints its seconds and its log determinant.
suppressMessages(library(PopED))

parameters <- function(x, a, bpop, b, bocc) {
  c(ka = bpop[1] * exp(b[1]), V = bpop[2] * exp(b[2]), CL = bpop[3] * exp(b[3]))
}
concentration <- function(model_switch, xt, parameters, poped.db) {
  ka <- parameters[["ka"]]
  volume <- parameters[["V"]]
  k <- parameters[["CL"]] / volume
  list(y = 70 * ka / (volume * (ka - k)) * (exp(-k * xt) - exp(-ka * xt)), poped.db = poped.db)
}
database <- create.poped.database(
  ff_fun = concentration, fg_fun = parameters, fError_fun = feps.add.prop,
  bpop = c(1, 8, 0.15), d = c(0.6, 0.02, 0.07), sigma = diag(c(0.01, 0.25)),
  groupsize = 32, xt = c(0.5, 1, 2, 6, 24, 36, 72, 120), minxt = 0, maxxt = 120
)
set.seed(1)
seconds <- system.time(capture.output(
  found <- suppressMessages(poped_optim(database, opt_xt = TRUE, parallel = FALSE))
))[["elapsed"]]
cat(seconds, found$ofv, "\n")
