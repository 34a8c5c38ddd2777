"""`python -m rarecast`."""

from rarecast.cli import main

raise SystemExit(main())
