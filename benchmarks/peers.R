# Seconds that R takes to fit martingale residuals, summed over the files (one a transition).
# Rscript peers.R gbm|ranger FILE...
arguments <- commandArgs(trailingOnly = TRUE)
loadNamespace(arguments[1]) |> invisible()

fits <- list(
  gbm = function(rows) {
    model <- gbm::gbm(martingale ~ ., "gaussian", rows, n.trees = 500, shrinkage = 0.1)
    gbm::relative.influence(model, n.trees = 500)
  },
  ranger = function(rows) {
    ranger::ranger(
      martingale ~ ., rows,
      importance = "permutation", min.node.size = 20, num.threads = 1, verbose = FALSE
    )
  }
)

tables <- lapply(arguments[-1], read.csv, stringsAsFactors = TRUE)
cat(system.time(lapply(tables, fits[[arguments[1]]]))[["elapsed"]])
