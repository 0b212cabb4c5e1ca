# Prints nlmixr2's median seconds for theophylline by FOCEI with SEs, and its objective.
# The first fit compiles the model, and is left out.
suppressMessages(library(nlmixr2))
rxode2::setRxThreads(1)
data <- read.csv(commandArgs(trailingOnly = TRUE)[1], na.strings = ".")

model <- function() {
  ini({
    log_ka <- log(2)
    log_v <- log(50)
    log_k <- log(0.1)
    eta_ka + eta_v + eta_k ~ c(0.2, 0.01, 0.2, 0.01, 0.01, 0.2)
    proportional <- 0.316228
    additive <- 0.316228
  })
  model({
    ka <- exp(log_ka + eta_ka)
    v <- exp(log_v + eta_v)
    k <- exp(log_k + eta_k)
    d/dt(depot) <- -ka * depot
    d/dt(central) <- ka * depot - k * central
    conc <- central / v
    conc ~ add(additive) + prop(proportional)
  })
}

run <- function() {
  control <- foceiControl(print = 0, calcTables = FALSE, compress = FALSE)
  fit <- suppressWarnings(suppressMessages(nlmixr2(model, data, "focei", control)))
  # Its own clock, less all setting up, which is where it translates and loads the model.
  c(sum(fit$time[intersect(names(fit$time), c("optimize", "covariance"))]), fit$objf)
}

invisible(run())
runs <- replicate(3, run())
cat("\n", median(runs[1, ]), runs[2, 1], "\n")
