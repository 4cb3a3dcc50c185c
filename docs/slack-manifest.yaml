display_information:
  name: Autonomic
  description: Asks for approval before a workflow acts
features:
  bot_user:
    display_name: Autonomic
    always_online: false
  slash_commands:
    - command: /autonomic
      description: List requests, show a run or cancel it
      usage_hint: list | show RUN | cancel RUN
      should_escape: false
oauth_config:
  scopes:
    bot:
      - chat:write
      - channels:history
      - channels:read
      - groups:history
      - groups:read
      - files:write
      - commands
settings:
  event_subscriptions:
    bot_events:
      - message.channels
      - message.groups
  interactivity:
    is_enabled: true
  socket_mode_enabled: true
  org_deploy_enabled: false
  token_rotation_enabled: false
