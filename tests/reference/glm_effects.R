# Writes glm_effects.csv: the interactions of two Poisson regressions on R's own tables.
effects <- function(name, formula, cells) {
  model <- glm(formula, poisson, cells, control = list(epsilon = 1e-12))
  estimates <- coef(summary(model))
  kept <- grepl(":", rownames(estimates))
  labels <- gsub("(Hair|Eye|Sex|Class|Age|Survived)", "\\1=", rownames(estimates)[kept])
  data.frame(table = name, effect = gsub(":", ", ", labels),
             estimate = signif(estimates[kept, 1], 8), se = signif(estimates[kept, 2], 8))
}
titanic <- subset(as.data.frame(Titanic), !(Class == "Crew" & Age == "Child"))
write.csv(rbind(
  effects("HairEyeColor", Freq ~ (Hair + Eye + Sex)^2, as.data.frame(HairEyeColor)),
  effects("Titanic", Freq ~ (Class + Sex + Age + Survived)^2, titanic)
), "glm_effects.csv", row.names = FALSE)
