from dmve.cli import main

raise SystemExit(main())
