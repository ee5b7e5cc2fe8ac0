from nsrules.cli import main

raise SystemExit(main())
