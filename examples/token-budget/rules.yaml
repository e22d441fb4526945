# A budget of model tokens for each API key. A reply's cost is known only once
# it has been sent, so the last reply may overspend; the next request is refused.
domain: llm
descriptors:
  - key: api_key
    rate_limit: {name: tokens, unit: hour, requests_per_unit: 1000}
