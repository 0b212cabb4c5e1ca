# Fits theophylline by FOCEI with SEs. Prints nlmixr2's median seconds in estimation, those of
# the whole call, and its objective. The first fit compiles the model, and is left out.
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

# Even a warm call translates the model again, so its estimation routine is timed on its own.
clock <- new.env()
now <- function() proc.time()[["elapsed"]]
invisible(suppressMessages(trace(
  "foceiFitCpp_",
  tracer = quote(clock$start <- now()),
  exit = quote(clock$spent <- clock$spent + now() - clock$start),
  where = asNamespace("nlmixr2est"),
  print = FALSE
)))

run <- function() {
  clock$spent <- 0
  start <- now()
  control <- foceiControl(print = 0, calcTables = FALSE, compress = FALSE)
  fit <- suppressWarnings(suppressMessages(nlmixr2(model, data, "focei", control)))
  c(clock$spent, now() - start, fit$objf)
}

invisible(run())
cat("\n", apply(replicate(3, run()), 1, median), "\n")
