from raycap.cli import main

main()
