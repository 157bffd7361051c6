from autopilot.cli.main import main

main(prog_name="autopilot")
