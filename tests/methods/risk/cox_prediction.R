# The reference values in test_fitting.py. Run from the project's root: Rscript cox_prediction.R
library(survival)
d <- read.csv("sample_data/synthetic_covid.csv")
d$male <- d$sex == "Male"
d$has_cancer <- d$cancer == "Yes"
last_state <- ifelse(d$death == "Yes", "Death", ifelse(d$discharge == "Yes", "Discharge", "censored"))
icu <- d$icu == "Yes"
# survival refuses a stay of length zero.
icu_day <- pmin(d$icu_day, d$last_seen_day - 0.01)
stays <- rbind(
  data.frame(d, from = "Ward", start = 0, stop = ifelse(icu, icu_day, d$last_seen_day), to = ifelse(icu, "ICU", last_state)),
  data.frame(d, from = "ICU", start = icu_day, stop = d$last_seen_day, to = last_state)[icu, ]
)
stays$to <- factor(stays$to, c("censored", "ICU", "Death", "Discharge"))
stays$from <- factor(stays$from, c("Ward", "ICU"))
fit <- coxph(Surv(start, stop, to) ~ male + has_cancer, stays, id = patient_id, istate = from, ties = "breslow")
print(fit$states)
print(round(coef(fit, matrix = TRUE), 4))
for (value in c(FALSE, TRUE)) {
  curve <- survfit(fit, newdata = data.frame(male = value, has_cancer = value), p0 = c(1, 0, 0, 0), stype = 1)
  print(round(drop(summary(curve, times = c(7, 28))$pstate), 4))
}
print(packageVersion("survival"))
