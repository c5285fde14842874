"""What the server withstands: `python -m bench.service --help`. All traffic stays on this machine."""
