from .cli import main

main(prog_name="antelope-scheduler")
