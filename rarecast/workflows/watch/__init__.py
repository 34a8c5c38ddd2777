"""`watch`: the loop that takes each day's rows and verdicts, and keeps a queue of cases."""
