"""Can the reading itself be read from the residuals, whatever the answer?"""
