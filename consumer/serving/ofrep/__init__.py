"""`ucb serve`: a `DecisionClient` behind OpenFeature's remote evaluation protocol, OFREP 0.3.

`evaluation` is the protocol's JSON, `app` its HTTP, and `server` runs that under uvicorn.
"""
