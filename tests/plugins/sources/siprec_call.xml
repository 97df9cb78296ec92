<?xml version="1.0" encoding="UTF-8"?>
<!-- SIPp as an SBC: a recording session with two legs, which is put on hold, refreshed and ended. -->
<scenario name="siprec">
  <send retrans="500"><![CDATA[
    INVITE sip:recorder@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[pid]
    To: <sip:recorder@[remote_ip]>
    Call-ID: [call_id]
    CSeq: 1 INVITE
    Contact: <sip:sbc@[local_ip]:[local_port]>;+sip.src
    Max-Forwards: 70
    Require: siprec
    X-Earwitness-Claim: alice
    Content-Type: multipart/mixed;boundary=cut
    Content-Length: [len]

    --cut
    Content-Type: application/sdp

    v=0
    o=sbc 1 1 IN IP4 [local_ip]
    s=-
    c=IN IP4 [media_ip]
    t=0 0
    m=audio [rtpstream_audio_port] RTP/AVP 0
    a=sendonly
    a=label:1
    m=audio 6002 RTP/AVP 8
    a=sendonly
    a=label:2

    --cut
    Content-Type: application/rs-metadata+xml
    Content-Disposition: recording-session

    [metadata]
    --cut--
  ]]></send>
  <recv response="200">
    <action>
      <ereg regexp="[+]sip[.]srs" search_in="hdr" header="Contact:" check_it="true" assign_to="contact"/>
      <ereg regexp="m=audio [1-9][0-9]* RTP/AVP 8" search_in="body" check_it="true" assign_to="second_leg"/>
    </action>
  </recv>
  <send><![CDATA[
    ACK sip:recorder@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[pid]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 1 ACK
    Content-Length: 0
  ]]></send>

  <!-- SIPp sends only on the first media line. -->
  <nop><action><exec rtp_stream="audio.ulaw,1,0"/></action></nop>
  <pause milliseconds="1200"/>

  <send retrans="500"><![CDATA[
    INVITE sip:recorder@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[pid]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 2 INVITE
    Contact: <sip:sbc@[local_ip]:[local_port]>;+sip.src
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    o=sbc 1 2 IN IP4 [local_ip]
    s=-
    c=IN IP4 [media_ip]
    t=0 0
    m=audio [rtpstream_audio_port] RTP/AVP 0
    a=inactive
    a=label:1
    m=audio 6002 RTP/AVP 8
    a=inactive
    a=label:2
  ]]></send>
  <recv response="200">
    <action><ereg regexp="a=inactive" search_in="body" check_it="true" assign_to="held"/></action>
  </recv>
  <send><![CDATA[
    ACK sip:recorder@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[pid]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 2 ACK
    Content-Length: 0
  ]]></send>

  <send retrans="500"><![CDATA[
    UPDATE sip:recorder@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[pid]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 3 UPDATE
    Content-Length: 0
  ]]></send>
  <recv response="200"/>

  <send retrans="500"><![CDATA[
    BYE sip:recorder@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[pid]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 4 BYE
    Content-Length: 0
  ]]></send>
  <recv response="200"/>
  <Reference variables="contact,second_leg,held"/>
</scenario>
