# What the slow tiers and the benchmark drive. Sourced by setup.sh.
need 'has socat' socat socat socat socat
need 'has rg' ripgrep ripgrep ripgrep ripgrep
