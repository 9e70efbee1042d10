_target_: own_parts.net
width: 8
