"""What all learners share: encoding, imputation, groups, evidence and the result's tables."""
