# Write spline.json from depmixS4: the federal funds rate with a switching spline in time for its
# mean, and a spline in the last quarter's rate for its moves. Run it in this folder.
library(depmixS4)
library(splines)

rate <- jsonlite::fromJSON("markov_switching.json")$federal_funds$values
rows <- data.frame(y = rate[-1], quarter = seq_along(rate[-1]), last = head(rate, -1))
trend <- scale(bs(rows$quarter, df = 5), scale = FALSE)
pressure <- scale(bs(rows$last, df = 3), scale = FALSE)
# depmixS4 reads the covariates of a move from the row that it leaves.
leaving <- rbind(pressure[-1, ], 0)

mean <- c(4.5, 7.5)
sd <- c(1.2, 2.6)
slope <- cbind(c(-1, 9, 3, 2, -2), c(2, 13, 6, 3, -1))
# The log odds of the second state, from each state: the intercept, then the slopes.
odds <- cbind(c(-2.5, 1, 2, 3), c(1.5, -1, 2, 0.5))

model <- depmix(y ~ trend, transition = ~leaving, nstates = 2, data = rows)
moves <- c(rbind(0, odds[, 1]), rbind(0, odds[, 2]))
model <- setpars(model, c(0.7, 0.3, moves, mean[1], slope[, 1], sd[1], mean[2], slope[, 2], sd[2]))
found <- list(
  depmixS4 = as.character(packageVersion("depmixS4")),
  initial = c(0.7, 0.3), mean = mean, sd = sd, slope = slope, odds = odds,
  log_likelihood = as.numeric(logLik(model)),
  smoothed = round(forwardbackward(model)$gamma[, 1], 9)
)
jsonlite::write_json(found, "spline.json", auto_unbox = TRUE, digits = NA)
