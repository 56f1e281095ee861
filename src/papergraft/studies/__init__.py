"""The studies: methods from other papers, which the monthly sweep does not need."""
