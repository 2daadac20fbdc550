"""`fleetprof demo`: a sample web shop with planted faults, and the captures that find them."""
