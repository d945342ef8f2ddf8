# Makes every `images:` entry, here or in an overlay, also set the image that delivers the agent.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/agent-image
