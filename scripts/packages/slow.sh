# What the slow tiers and the benchmark drive. Sourced by setup.sh.
