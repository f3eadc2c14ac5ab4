from producer_sim.cli import main

raise SystemExit(main())
