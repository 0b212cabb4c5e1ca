# Times PopED's first order on one study of designs/, in a folder that holds models.c.
# Usage: Rscript information.R STUDY METHOD. Prints the seconds, then the D-criterion.
suppressMessages({
  library(PopED)
  library(deSolve)
})
arguments <- commandArgs(trailingOnly = TRUE)
# At PopED's default step, second differences of a solver's output are mostly noise.
step <- if (arguments[2] == "fo") 1e-3 else 1e-5

solved <- function(model, start, times, values, events = NULL) {
  grid <- sort(unique(c(0, times, events$time)))
  path <- ode(start, grid, model, c(values, rep(0, 11))[1:11],
    dllname = "models", initfunc = "load_parameters", rtol = 1e-8, atol = 1e-10,
    events = if (!is.null(events)) list(data = events)
  )
  path[match(times, grid), -1, drop = FALSE]
}

additions <- function(state, times, amounts) {
  events <- data.frame(var = state, time = times, value = amounts, method = "add")
  events[order(events$time), ]
}

# `predict(values, times, output)` gives the samples; `scatter(means, errors, output)` adds error.
database <- function(predict, scatter, individual, ...) {
  means <- function(model_switch, xt, parameters, poped.db) {
    list(y = cbind(predict(unname(parameters), drop(xt), drop(model_switch))), poped.db = poped.db)
  }
  observed <- function(model_switch, xt, parameters, epsi, poped.db) {
    y <- means(model_switch, xt, parameters, poped.db)$y
    list(y = scatter(y, epsi, drop(model_switch)), poped.db = poped.db)
  }
  create.poped.database(
    ff_fun = means, fError_fun = observed, fg_fun = individual, hm2 = step, hlf = step, ...
  )
}

# PopED counts parameters by reading this function's text, so every index is written out.
lognormal <- function(random, covariates = 0) {
  effects <- ifelse(random, sprintf(" * exp(b[%d])", cumsum(random)), "")
  parts <- c(sprintf("bpop[%d]%s", seq_along(random), effects), sprintf("a[%d]", seq_len(covariates)))
  eval(parse(text = sprintf("function(x, a, bpop, b, bocc) c(%s)", paste(parts, collapse = ", "))))
}

by_output <- function(y, errors, output) y + ifelse(output == 1, errors[, 1], errors[, 2])

warfarin <- function() {
  predict <- function(p, t, output) {
    k <- p[3] / p[2]
    70 * p[1] / (p[2] * (p[1] - k)) * (exp(-k * t) - exp(-p[1] * t))
  }
  database(predict, function(y, errors, output) y * (1 + errors[, 1]), lognormal(rep(TRUE, 3)),
    bpop = c(1, 8, 0.15), d = c(0.6, 0.02, 0.07), sigma = 0.01, groupsize = 32,
    xt = c(0.5, 1, 2, 6, 24, 36, 72, 120)
  )
}

two_compartment <- function(doses = 6) {
  events <- additions("depot", 24 * (seq_len(doses) - 1), 100)
  predict <- function(p, t, output) {
    solved("two_compartment", c(depot = 0, central = 0, deep = 0), t, p, events)[, 2] / p[2]
  }
  database(predict, function(y, errors, output) y * (1 + errors[, 1]) + errors[, 2],
    lognormal(c(TRUE, FALSE, TRUE, FALSE, FALSE)),
    bpop = c(10, 100, 1, 3, 40), d = c(0.0225, 0.0625), sigma = c(0.01, 0.0025), groupsize = 20,
    xt = 24 * (doses - 6) + c(48, 50, 55, 65, 70, 85, 90, 120)
  )
}

year_of_doses <- function() two_compartment(365)

hcv <- function() {
  events <- additions("rate", c(7 * 0:3, 7 * 0:3 + 1), rep(c(180, -180), each = 4))
  predict <- function(p, t, output) {
    target <- p[7] * p[6] / 1e-5
    infected <- (20000 - 0.001 * target) / p[6]
    start <- c(depot = 0, central = 0, T = target, I = infected, W = 100 * infected / p[7], rate = 0)
    path <- solved("hcv", start, t, p, events)
    ifelse(output == 1, path[, 2] / p[3], log10(path[, 5]))
  }
  times <- c(0, 0.25, 0.5, 1, 2, 3, 4, 7, 10, 14, 21, 28)
  database(predict, by_output, lognormal(rep(TRUE, 7)),
    bpop = c(0.8, 0.15, 100, 0.12, 2, 0.2, 7), d = rep(0.25, 7), sigma = c(0.04, 0.04),
    groupsize = 30, xt = rep(times, 2), model_switch = rep(1:2, each = 12)
  )
}

tmdd <- function() {
  predict <- function(p, t, output) {
    path <- solved("tmdd", c(p[5] * p[11], p[12], 0, p[7], 0), t, p[1:10])
    log(ifelse(output == 1, path[, 2] / p[2], path[, 4] + path[, 5]))
  }
  times <- c(0.0417, 0.25, 0.5, 1, 3, 7, 14, 21, 28, 35, 42, 49, 56)
  database(predict, by_output, lognormal(rep(TRUE, 10), covariates = 2),
    bpop = c(0.3, 3, 0.2, 3, 0.7, 0.5, 0.1, 0.015, 10, 0.05),
    d = c(0.09, 0.09, 0.04, 0.04, 0.04, 0.16, 0.09, 0.09, 0.04, 0.04), sigma = c(0.0225, 0.04),
    groupsize = 6, m = 4, a = list(c(0, 100), c(0, 300), c(0, 600), c(1000, 0)),
    xt = rep(times, 2), model_switch = rep(1:2, each = 13)
  )
}

if (arguments[1] != "warfarin") {
  stopifnot(system2(file.path(R.home("bin"), "R"), c("CMD", "SHLIB", "models.c"), stdout = FALSE) == 0)
  dyn.load(paste0("models", .Platform$dynlib.ext))
}
study <- get(arguments[1])()
evaluate <- function() evaluate.fim(study, fim.calc.type = if (arguments[2] == "fo") 0 else 1)
information <- evaluate()
seconds <- c()
while (sum(seconds) < 1.5) {
  start <- Sys.time()
  evaluate()
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
cat(median(seconds), exp(determinant(information)$modulus / nrow(information)), "\n")
